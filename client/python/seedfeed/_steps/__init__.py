"""Runs native ops inside a Python process, and the Python steps that follow them."""
