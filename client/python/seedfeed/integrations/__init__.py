"""Keeps Seedfeed's loader inside frameworks that would replace it with torch's.

`seedfeed.integrations.transformers` and `seedfeed.integrations.accelerate` import their frameworks
only when they are used.
"""

from seedfeed.integrations import accelerate, transformers

__all__ = ["accelerate", "transformers"]
