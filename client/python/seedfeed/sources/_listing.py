"""The lists that a source shows, such as `paths` and `targets`."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from seedfeed._errors import ArgumentError

_T = TypeVar("_T")


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise ArgumentError(
        "a native source's lists cannot be changed, since its workers would not see that; make a "
        "new source, such as seedfeed.Images(source.paths, label=new_targets)"
    )


class FixedList(list[_T]):
    """A list that refuses changes. Its copies and slices are plain lists."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([*self],)


class listed(Generic[_T]):
    """A source's attribute that is made at its first use. A subclass may assign one of its own."""

    def __init__(self, make: Callable[[Any], _T]) -> None:
        self._make = make
        self.__doc__ = make.__doc__

    def __get__(self, source: Any, kind: Any = None) -> _T:
        if source is None:
            return self  # type: ignore[return-value]
        made = vars(source).setdefault("_made", {})
        if self not in made:
            value: Any = self._make(source)
            made[self] = FixedList(value) if type(value) is list else value
        return made[self]  # type: ignore[no-any-return]
