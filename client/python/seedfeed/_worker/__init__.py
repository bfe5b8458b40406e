"""The code that runs in a Python worker: it fetches, seeds, collates and hands over a batch.

With num_workers=0 the trainer runs the same code itself. This package imports nothing from the
loader, the orders or the engines.
"""
