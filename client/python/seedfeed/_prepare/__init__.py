"""Turns tables of text or of token lists into Megatron pairs in a cache folder.

Only `api` and `files` may be imported without the optional libraries that the rest needs.
"""
