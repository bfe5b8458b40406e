"""The base class of the ops. It writes an op's arguments as its message in ops.proto wants them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from seedfeed import _core
from seedfeed._errors import ArgumentError, dtype_name, real_number, whole_number

# As an argument's default in an op's class, this is replaced by the default in ops.proto.
DEFAULT: Any = object()

_MESSAGES = _core.op_messages()
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def _integer(name: str, value: Any) -> int:
    whole = isinstance(value, float) and value.is_integer()
    return whole_number(name, int(value) if whole else value, 0, 2**31 - 1)


def interpolation_name(name: str, value: Any) -> str:
    value = getattr(value, "value", value)  # torchvision and Pillow each have an enum for it.
    return str(_PILLOW_FILTERS.get(value, value))


def by_target(name: str, value: Any) -> tuple[Any, Any]:
    """Returns what an argument is for images and for masks, which a dict may set apart."""
    if not isinstance(value, dict):
        return value, None
    named = {str(getattr(key, "__name__", key)).lower(): it for key, it in value.items()}
    if not named.keys() <= {"image", "mask", "others"}:
        raise ArgumentError(
            f"{name} can have only the keys 'image', 'mask' and 'others': {value!r}"
        )
    return named.get("image", named.get("others")), named.get("mask", named.get("others"))


# Each function takes the argument's name, for error messages, and its value. An argument is
# converted by its name if that is listed, and otherwise by the type of its field.
_CONVERT_BY_NAME: dict[str, Callable[[str, Any], Any]] = {
    "dtype": lambda name, value: dtype_name(value),
    "mask_dtype": lambda name, value: dtype_name(value),
    "policy": lambda name, value: str(getattr(value, "value", value)),
    "interpolation": interpolation_name,
    "p": lambda name, value: real_number(name, value, 0, 1),
}
_CONVERT_BY_TYPE: dict[str, Callable[[str, Any], Any]] = {
    "bool": lambda name, value: bool(value),
    "double": real_number,
    "int32": _integer,
    "string": lambda name, value: str(value),
}


@dataclass(frozen=True)
class Op:
    """The base of the ops. A subclass is matched by name to a field of Op in ops.proto."""

    _kind: ClassVar[str]
    # seedfeed._steps sets this, since it needs the classes before it can run them.
    _run: ClassVar[Callable[["Op", tuple[Any, ...]], Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if Op not in cls.__bases__:
            return  # A user's subclass of an op inherits that op's kind and defaults.
        kinds = {kind.replace("_", ""): kind for kind in _MESSAGES}
        if cls.__name__.lstrip("_").lower() not in kinds:
            raise TypeError(f"the Op message in ops.proto has no field for {cls.__name__}")
        cls._kind = kinds[cls.__name__.lstrip("_").lower()]
        for name in [name for name, value in vars(cls).items() if value is DEFAULT]:
            _, _, default = _MESSAGES[cls._kind][name]
            setattr(cls, name, default)

    def __post_init__(self) -> None:
        self._spec()  # An argument of the wrong type is refused where the user wrote it.

    def __call__(self, *inputs: Any) -> Any:
        """Runs this op alone, in Python. It gives what torchvision's op of the same name would."""
        return self._run(inputs)

    def _spec(self) -> dict[str, Any]:
        """Returns the op as a job file has it."""
        return {self._kind: self._arguments()}

    def _arguments(self, *left_out: str) -> dict[str, Any]:
        """Converts the arguments that are not None, except those named in `left_out`."""
        # torchvision's `inplace` has no meaning here, since no caller ever sees an op's input.
        names = (field.name for field in fields(self) if field.name not in (*left_out, "inplace"))
        given = {name: getattr(self, name) for name in names}
        for name in given.keys() & {"fill", "dtype"}:
            apart = isinstance(given[name], dict)
            given[name], for_masks = by_target(f"{type(self).__name__}'s {name}", given[name])
            if apart:
                given[f"mask_{name}"] = 0 if for_masks is None and name == "fill" else for_masks
        return {name: self._convert(name, it) for name, it in given.items() if it is not None}

    def _convert(self, name: str, value: Any) -> Any:
        field_type, repeated, _ = _MESSAGES[self._kind][name]
        convert = _CONVERT_BY_NAME.get(name) or _CONVERT_BY_TYPE[field_type]
        subject = f"{type(self).__name__}'s {name}"
        if repeated:
            return [convert(subject, item) for item in np.asarray(value, dtype=object).flat]
        return convert(subject, value)


def op_classes() -> dict[str, type[Op]]:
    """Returns every public op's class by its name."""
    return {kind.__name__: kind for kind in Op.__subclasses__() if kind.__name__[0] != "_"}
