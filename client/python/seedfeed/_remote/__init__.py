"""Has Ray actors make some of a loader's batches (docs/remote.md).

`shares` decides who makes each batch, and `actors` keeps the trainer's end of each actor. What
runs in an actor is in seedfeed._loader.actor. Ray is called only within the trainer's own calls.
"""
