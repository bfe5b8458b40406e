"""Searches an object for the generators, files or other things that it holds."""

import functools
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from seedfeed._torch import Tensor

_SEQUENCES: tuple[Any, ...] = (list, tuple, deque)
_PLAIN = (dict, list, tuple)
_LEAVES = frozenset({int, float, bool, complex, str, bytes, type(None), np.ndarray, Tensor})
# The search looks at this many items of a long container, and goes on only if it finds something
# among them. So a list of a million file names is not searched to its end.
_GLANCE = 1000
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


@functools.cache
def is_library(module: str | None) -> bool:
    """Returns whether a module is an installed library, whose globals are not searched."""
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    ours = (module or "").partition(".")[0] == "seedfeed"
    return (
        ours
        or module in sys.builtin_module_names
        or (module != "__main__" and path.startswith(_LIBRARIES))
    )


def _names(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _function_parts(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue
    yield "__defaults__", function.__defaults__
    yield "__kwdefaults__", function.__kwdefaults__
    if is_library(function.__module__):
        return
    names = sorted(_names(function.__code__))
    for name in names:
        value = function.__globals__.get(name)
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            yield from ((f"{name}.{inner}", vars(value).get(inner)) for inner in names)
        yield name, value


def attributes_of(value: Any) -> dict[str, Any]:
    """Returns what an object has in its __dict__ and its slots."""
    kind = type(value)
    attributes = {}
    if kind.__dictoffset__:
        with suppress(AttributeError):  # A TypeVar has room for attributes, but no __dict__.
            attributes.update(object.__getattribute__(value, "__dict__"))
    for base in kind.__mro__[:-1]:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot).__name__ == "member_descriptor":
                try:
                    attributes[name] = slot.__get__(value)
                except AttributeError:
                    continue
    return attributes


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the objects that `value` refers to, each with its path, such as ".name".

    It reads attributes directly, so no property or other code of the object runs.
    """
    kind = type(value)
    if issubclass(kind, dict):
        for place, (key, item) in enumerate(dict.items(value)):
            yield f"[{key!r}]" if type(key) in (str, int) else f"[#{place}]", item
    elif sequence := next((it for it in _SEQUENCES if issubclass(kind, it)), None):
        yield from ((f"[{place}]", item) for place, item in enumerate(sequence.__iter__(value)))
    elif kind is FunctionType:
        yield from ((f".{name}", item) for name, item in _function_parts(value))
    elif kind in (MethodType, BuiltinMethodType, staticmethod, classmethod, property) or (
        kind is functools.partial
    ):
        for name in ("__self__", "__func__", "fget", "func", "args", "keywords"):
            yield f".{name}", getattr(value, name, None)
    elif issubclass(kind, type):
        for base in value.__mro__:
            if not is_library(base.__module__):
                yield from ((f".{name}", vars(base)[name]) for name in sorted(vars(base)))
        return
    if issubclass(kind, ModuleType):
        return
    attributes = attributes_of(value)
    yield from ((f".{name}", attributes[name]) for name in sorted(attributes, key=str))
    if not is_library(kind.__module__):
        yield ".__class__", kind


def _holds_only(container: Any, kinds: frozenset[Any]) -> bool:
    items = container.values() if type(container) is dict else container
    return kinds.issuperset(map(type, islice(items, _GLANCE)))


def find(root: Any, kinds: tuple[type, ...], ignored: Iterable[Any] = ()) -> dict[str, Any]:
    """Returns every object of the given kinds, keyed by its shortest path from `root`."""
    seen = {id(value): value for value in ignored}
    leaves = _LEAVES.difference(kinds)
    found: dict[str, Any] = {}
    unfinished: list[tuple[str, Iterator[tuple[str, Any]]]] = []
    queue = deque([("", root)])
    while queue or unfinished:
        if queue:
            path, value = queue.popleft()
            if id(value) in seen or (type(value) in _PLAIN and _holds_only(value, leaves)):
                continue
            seen[id(value)] = value
            if issubclass(type(value), kinds):
                found[path] = value
                continue
            rest = parts(value)
            children = list(islice(rest, _GLANCE))
            if len(children) == _GLANCE:
                unfinished.append((path, rest))
        else:
            path, rest = unfinished.pop()
            children = list(rest) if any(known.startswith(path) for known in found) else []
        queue.extend((path + suffix, item) for suffix, item in children if type(item) not in leaves)
    return found


def path_to(root: Any, value: Any) -> str | None:
    return next((path for path, it in find(root, (type(value),)).items() if it is value), None)


def find_named(root: Any, module: str, *names: str) -> list[Any]:
    """Finds the objects of a library's classes. There are none if it has not been imported."""
    kinds = tuple(filter(None, (getattr(sys.modules.get(module), name, None) for name in names)))
    return [*find(root, kinds).values()] if kinds else []
