"""Refusing a file, and the limits past which one is refused."""

import reprlib
from typing import Any

MOST_BYTES = 64 << 30  # of the data in a file, and of any one value that its graph computes
MOST_HEADER_BYTES = 64 << 20  # about 600,000 nodes
MOST_DEPTH = 64  # of containers and bodies within each other
MOST_AXES = 64  # NumPy's own limit


class GraphFileError(ValueError):
    """A graph that cannot be saved, or a file that cannot be loaded."""


def malformed(what: str, expected: str, found: Any) -> GraphFileError:
    return GraphFileError(
        f"it is malformed, for {what} must be {expected}, not {reprlib.repr(found)}. Save the "
        "graph again."
    )


def expect(value: Any, kind: type, what: str) -> Any:
    """`value`, if it has exactly this JSON type."""
    if type(value) is not kind:
        raise malformed(what, f"of type {kind.__name__}", value)
    return value


def field(record: Any, key: str, kind: type, default: Any = ...) -> Any:
    """An entry of a JSON object. One that has a default may be left out."""
    found = expect(record, dict, f"what holds `{key}`").get(key)
    return default if found is None and default is not ... else expect(found, kind, f"`{key}`")


def row(values: Any, what: str, *kinds: type) -> list[Any]:
    """A JSON list with one entry of each of these types. `object` allows any."""
    if type(values) is not list or len(values) != len(kinds):
        raise malformed(what, f"a list of {len(kinds)}", values)
    pairs = zip(values, kinds, strict=True)
    return [x if kind is object else expect(x, kind, f"a part of {what}") for x, kind in pairs]


def entry(table: list[Any], number: Any, what: str) -> Any:
    if type(number) is not int or not 0 <= number < len(table):
        raise malformed(what, f"a number below {len(table)}", number)
    return table[number]
