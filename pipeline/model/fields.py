"""The values in a stored file's JSON, checked. Each function raises a ValueError that names the field."""

import reprlib
from typing import Any, NoReturn

LARGEST = 3e38  # every number ends up in a float32
MIN_ETA = 1e-6  # an index of refraction is squared and inverted
MAX_ETA = 1e6


def _refuse(name: str, value: object, expected: str) -> NoReturn:
    raise ValueError(f"its {name} is {reprlib.repr(value)}, and should be {expected}")


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        _refuse(name, value, "true or false")
    return bool(value)


def number(name: str, value: object, low: float = -LARGEST, high: float = LARGEST) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        _refuse(name, value, f"a number from {low:g} to {high:g}")
    return float(value)


def whole(name: str, value: object, low: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value < 2**31:
        _refuse(name, value, f"a whole number from {low} to 2^31")
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        _refuse(name, value, "text")
    return value


def mapping(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        _refuse(name, value, "a dictionary")
    return value


def sequence(name: str, value: object) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        _refuse(name, value, "a list")
    return tuple(value)


def numbers(name: str, value: object) -> tuple[float, ...]:
    return tuple(number(name, item) for item in sequence(name, value))


def texts(name: str, value: object) -> tuple[str, ...]:
    return tuple(text(name, item) for item in sequence(name, value))


def eta(value: object) -> float:
    return number("index of refraction", value, MIN_ETA, MAX_ETA)


def fingerprint(value: object) -> str | list[float]:
    """A material's digest, or its values at some directions."""
    return value if isinstance(value, str) else list(numbers("fingerprint", value))
