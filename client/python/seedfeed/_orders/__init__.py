"""Orders: which samples make up each step, and where in its run a loader stands.

common/stream computes the built-in orders. A custom order runs the user's sampler in the trainer.
A Run holds a loader's place, and makes a new order whenever the samplers or the dataset change.
"""
