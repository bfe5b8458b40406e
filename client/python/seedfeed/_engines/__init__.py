"""Engines make the batches that the prefetcher requests. engine.py defines their protocol."""
