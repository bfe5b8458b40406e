"""Makes `sampler.set_epoch(e)` reach the loaders that use the sampler."""

import weakref
from typing import Any, Protocol

from seedfeed import _core
from seedfeed._errors import ArgumentError, whole_number


class _Listener(Protocol):
    def hear_epoch(self, epoch: int) -> None: ...


class EpochRelay:
    """Takes the place of one sampler's set_epoch. It tells the listeners, then calls the method."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.listeners: weakref.WeakSet[_Listener] = weakref.WeakSet()
        self.told: int | None = None  # The epoch of the latest call to tell_sampler.
        self.further: tuple[tuple[Any, ...], dict[str, Any]] = (), {}  # The last call's arguments.

    @classmethod
    def of(cls, sampler: Any) -> "EpochRelay":
        """Returns the sampler's relay, which is installed at the first call."""
        if not isinstance(sampler.set_epoch, cls):
            if not hasattr(sampler, "__dict__") or "set_epoch" in vars(sampler):
                raise ArgumentError(
                    f"cannot follow set_epoch on a {type(sampler).__name__}: it must be a method "
                    "of a class without __slots__"
                )
            vars(sampler)["set_epoch"] = cls(sampler)
        relay: EpochRelay = sampler.set_epoch
        return relay

    def tell_sampler(self, epoch: int) -> None:
        """Calls the sampler's own set_epoch, without telling the listeners."""
        self.told = epoch
        # A loader's view of its order follows the epoch of whichever sampler is running it.
        if not hasattr(type(self._sampler), "_seedfeed_sampling"):
            type(self._sampler).set_epoch(self._sampler, _core.main_epoch(epoch))

    def __call__(self, epoch: int, *args: Any, **kwargs: Any) -> Any:
        self.further = args, kwargs
        for listener in list(self.listeners):
            listener.hear_epoch(whole_number("epoch", epoch))
        return type(self._sampler).set_epoch(self._sampler, epoch, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return EpochRelay, (self._sampler,)  # A copy of the sampler has no listeners.
