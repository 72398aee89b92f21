"""How far a running `for` loop has got, asked of its own iterator.

Python has no way to reach that iterator, which lives only on the frame's stack, so it is read from
there. A tracing hook would tell the same, but slows all code severalfold and competes with
debuggers and coverage. Nothing is written, and an interpreter with another layout is not read.
"""

import ast
import gc
import sys
import sysconfig
import weakref
from collections.abc import Callable
from ctypes import c_ssize_t, c_void_p, py_object, sizeof
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple

READABLE = (
    sys.implementation.name == "cpython"
    and sys.version_info < (3, 14)
    and sizeof(c_void_p) == 8
    and object.__basicsize__ == 16
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)
_TYPE_IN_OBJECT = 8  # PyObject.ob_type
_DATA_IN_FRAME = 24  # PyFrameObject.f_frame
_VARIABLES_IN_DATA = 72  # _PyInterpreterFrame.localsplus: the variables, and then the stack


class _Sequence:
    def __getitem__(self, _index: int) -> None: ...


def _iterator_types(*examples: Any) -> set[type]:
    return {type(iter(each)) for each in examples}


_RANGE: type = type(iter(range(0)))
_INDEXED = _iterator_types([], (), "", "é", b"", _Sequence())
_REVERSED = {reversed, type(reversed([]))}
_KEYED = _iterator_types({}, {}.values(), {}.items(), set())
_WRAPPERS = (zip, map, enumerate)
_COUNTING = {id(kind) for kind in (_RANGE, *_INDEXED, *_REVERSED, *_KEYED, *_WRAPPERS)}
_COUNTING.add(id(GeneratorType))
_ASKS_BY_INDEX = (reversed, type(iter(_Sequence())))  # these call `__getitem__`, and then count


Written = Callable[[], ast.expr | None]  # finds the expression that made an iterator


class Counter(NamedTuple):
    """`(read() - origin) // step` items have been taken. `origin` is None where it is lost."""

    read: Callable[[], int]
    origin: int | None
    step: int = 1
    late: bool = False  # it counts an item only after fetching it


def stack_slot(frame: FrameType, slot: int) -> int:
    """The address of an entry of a running frame's stack."""
    code = frame.f_code
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    data = c_ssize_t.from_address(id(frame) + _DATA_IN_FRAME).value
    return data + _VARIABLES_IN_DATA + 8 * (variables + slot)


def references(address: int) -> int:
    return c_ssize_t.from_address(address).value


def iterator_in(slot_address: int, owners: int) -> Any:
    """The iterator in a slot, or None if it has other owners or is of a kind that keeps no count.

    A finalizer may record an op while an exception takes the stack down. The slot may then point
    at an object that is being freed, which must not be touched as an object.
    """
    address = c_ssize_t.from_address(slot_address).value
    if not address or references(address) != owners:
        return None
    kind = c_ssize_t.from_address(address + _TYPE_IN_OBJECT).value
    return py_object.from_address(slot_address).value if kind in _COUNTING else None


def owners_of_iterator(code: CodeType, slot: int) -> int:
    """A comprehension that is a function of its own also has its iterator as an argument."""
    first_slot = 0 if code.co_name == "<genexpr>" else 1  # above the list that is being built
    return 2 if slot == first_slot and code.co_varnames[:1] == (".0",) else 1


def _parts(iterator: Any) -> tuple[Any, ...]:
    """The iterators that a `zip`, `map` or `enumerate` takes one item from at each step."""
    kind = type(iterator)
    if kind not in _WRAPPERS:
        return ()
    arguments: tuple[Any, ...] = iterator.__reduce__()[1]
    return arguments[:1] if kind is enumerate else arguments[kind is map :]


def _is_array_rows(iterator: Any) -> bool:
    return type(iterator) is GeneratorType and iterator.__qualname__.startswith("Array.__iter__")


def may_be_held(iterator: Any) -> bool:
    """False if holding it could put off a generator's cleanup, or the closing of a file."""
    if parts := _parts(iterator):
        return all(map(may_be_held, parts))
    kind = type(iterator)
    return kind in (_RANGE, *_INDEXED, *_REVERSED, *_KEYED) or _is_array_rows(iterator)


def witnesses(iterator: Any) -> list[weakref.ref[Any]]:
    """Weak references to an iterator's parts. If one has died, so has the iterator."""
    if parts := _parts(iterator):
        return [each for part in parts for each in witnesses(part)]
    return [weakref.ref(iterator)] if type(iterator).__weakrefoffset__ else []


def may_fetch_in_vain(iterator: Any) -> bool:
    """Whether code may run for an item that never comes, as in a `zip` of unequal lengths."""
    parts = _parts(iterator)
    return len(parts) > 1 or any(map(may_fetch_in_vain, parts)) or not may_be_held(iterator)


def counter_for(iterator: Any, written: Written) -> Counter | None:
    """A count of the items taken from an iterator, if it keeps one."""
    kind = type(iterator)
    late = kind in _ASKS_BY_INDEX
    if kind in _INDEXED:
        state = iterator.__reduce__
        return Counter(lambda: state()[-1], 0, 1, late) if len(state()) == 3 else None
    if kind is _RANGE:
        return _range_counter(iterator, lambda: _first_number(written(), "range"))
    if kind in _REVERSED or kind in _KEYED:
        whole = gc.get_referents(iterator)
        return Counter(iterator.__length_hint__, len(whole[0]), -1, late) if whole else None
    if _is_array_rows(iterator) and iterator.gi_frame is not None:
        numbers = next(each for each in iterator.gi_frame.f_locals.values() if type(each) is _RANGE)
        return _range_counter(numbers, lambda: 0)
    if not _parts(iterator):
        return None

    def first_written() -> ast.expr | None:
        return next(iter(_arguments(written(), kind.__name__)[kind is map :]), None)

    address = id(_parts(iterator)[0])
    unshared = references(address) == 1  # or else others may take items too
    counter = counter_for(_parts(iterator)[0], first_written) if unshared else None
    if kind is enumerate and (counter is None or counter.origin is None):
        start = _first_number(written(), "enumerate")
        return Counter(lambda: iterator.__reduce__()[1][1], start, late=True)
    return counter


def _range_counter(iterator: Any, find_start: Callable[[], int | None]) -> Counter:
    _iter, (numbers,), taken = iterator.__reduce__()
    if taken is not None:
        return Counter(iterator.__length_hint__, len(numbers), -1)
    # From Python 3.12 on it knows only the numbers that are left.
    start = find_start()
    length = None if start is None else len(range(start, numbers.stop, numbers.step))
    return Counter(iterator.__length_hint__, length, -1)


def _arguments(syntax: ast.expr | None, function: str) -> list[ast.expr]:
    """Empty unless `syntax` is a plain call of `function`."""
    match syntax:
        case ast.Call(ast.Name(name), arguments, keywords) if name == function:
            if not any(isinstance(each, ast.Starred) for each in arguments):
                return [*arguments, *(keyword.value for keyword in keywords)]
    return []


def _first_number(syntax: ast.expr | None, function: str) -> int | None:
    """Where a call of `range` or `enumerate` starts counting, if the source says so."""
    arguments = _arguments(syntax, function)
    if len(arguments) < 2:
        return 0 if arguments else None
    start = arguments[function == "enumerate"]
    return start.value if isinstance(start, ast.Constant) and type(start.value) is int else None
