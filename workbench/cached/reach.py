"""Everything outside its arguments that a function can read: what its guards must watch.

The walk starts at the function and follows globals, closures, defaults, containers and attributes.
It goes into the user's code, and stops at that of installed libraries.
"""

import dis
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.cached.chance import SUSPECTS, is_library_file
from workbench.cached.guards import MISSING, Guards, cell_contents, entry, own_attribute
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.errors import TraceError
from workbench.core.sparse import is_sparse
from workbench.custom.base import Custom
from workbench.optim import Optimizer

LARGEST_REACH = 1_000_000

_NO_STATE = (bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype, np.ufunc)
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
_STABLE_MODULES = ("builtins", "math", "numpy", "operator", "scipy", "workbench")
# Code that mentions one of these can read attributes that it does not name.
_REFLECTION = {
    "getattr",
    "hasattr",
    "vars",
    "__dict__",
    "globals",
    "asdict",
    "astuple",
    "attrgetter",
}
# Functions that read what no guard can watch, by library.
_IMPURE = {
    "builtins": {"open", "input", "eval", "exec"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile"},
    "os": {"getenv"},
}


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals, the attributes and the imported modules that a code object mentions."""
    found: tuple[set[str], set[str], set[str]] = (set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            is_global = instruction.opname.endswith(("_GLOBAL", "LOAD_NAME"))
            kind = 0 if is_global else 2 if instruction.opname == "IMPORT_NAME" else 1
            found[kind].add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for names, inner in zip(found, _names_in(constant), strict=True):
                names.update(inner)
    return frozenset(found[0]), frozenset(found[1]), frozenset(found[2])


def _is_users(cls: type) -> bool:
    module = sys.modules.get(str(cls.__module__))
    is_python = bool(cls.__flags__ & _HEAP_TYPE)
    return is_python and (
        module is None or cls.__module__ == "__main__" or not _is_library_module(module)
    )


def _is_library_module(module: types.ModuleType) -> bool:
    return is_library_file(getattr(module, "__file__", None)) and hasattr(module, "__spec__") and module.__spec__ is not None  # fmt: skip


class Reach:
    """Walks from some roots. Afterwards it has their `guards` and the `arrays` that they hold."""

    def __init__(self, roots: list[tuple[str, Any]]) -> None:
        self.guards = Guards()
        self.arrays: list[tuple[str, Array]] = []
        self.impurity: str | None = None  # why no guard could be enough
        self.may_use_chance = False
        self._seen: dict[int, Any] = {}
        self._unseen = deque(roots)
        self._attribute_names: set[str] = set()
        # Which attributes matter is known only once all the code has been read.
        self._objects: list[tuple[str, Any, set[str]]] = []
        while self._unseen:
            while self._unseen:
                self._visit(*self._unseen.popleft())
            for path, owner, watched in self._objects:
                self._watch_attributes(path, owner, watched)

    def _follow(self, path: str, value: Any) -> None:
        if value is not None and value is not MISSING and not isinstance(value, _NO_STATE):
            self._unseen.append((path, value))

    def _watch(self, path: str, read: Any, holder: Any, key: Any) -> None:
        self._follow(path, self.guards.watch(path, read, holder, key))

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if len(self._seen) > LARGEST_REACH:
            raise TraceError(
                f"A cached function can watch {LARGEST_REACH:,} objects, and this one reaches more, "
                f"such as `{path}`. Pass it just the part that it needs as an argument."
            )
        if isinstance(value, Array):
            if value.storage == "dense":  # a CSR one never changes
                self.arrays.append((path, value))
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._watch_items(path, value, lambda array: tuple(array.flat))
        elif isinstance(value, np.ndarray) or devices.on_gpu(value):
            self.guards.watch_content(path, value)
        elif is_sparse(value) or str(type(value).__module__).startswith(("pandas", "torch")):
            self.guards.watch_pickle(path, value)
        elif isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
            self._impure(f"it draws from `{path}`; wb.random can be cached")
        elif isinstance(value, Iterator):
            self._impure(f"it can advance the iterator `{path}`")
        elif isinstance(value, types.FunctionType):
            self._visit_function(path, value)
        elif isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            self._visit_method(path, value)
        elif isinstance(value, (staticmethod, classmethod, property, functools.cached_property)):
            for part in ("__func__", "fget", "fset", "func"):
                self._follow(path, getattr(value, part, None))
        else:
            self._visit_object(path, value)

    def _impure(self, reason: str) -> None:
        self.impurity = self.impurity or reason

    def _check_purity(self, path: str, module: str | None, name: str) -> None:
        library = str(module).removeprefix("workbench.").partition(".")[0]
        self.may_use_chance |= name in SUSPECTS
        if name in _IMPURE.get(library, ()):
            self._impure(f"it uses `{path}`")

    def _visit_method(self, path: str, method: Any) -> None:
        owner = method.__self__
        self._check_purity(path, getattr(method, "__module__", None), method.__name__)
        self._follow(path, getattr(method, "__func__", None))
        if not isinstance(owner, types.ModuleType):
            self._follow(path.rpartition(".")[0] or "self", owner)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        code = function.__code__
        # A library's closure, such as that of `wb.grad(f)`, may hold the user's function.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if not is_library_file(code.co_filename):
                self._watch(name, cell_contents, cell, None)
            elif callable(contents := cell_contents(cell, None)):
                self._follow(path, contents)
        if is_library_file(code.co_filename):
            self._check_purity(path, function.__module__, function.__name__)
            return
        global_names, attribute_names, imports = _names_in(code)
        self._attribute_names |= attribute_names | (global_names & _REFLECTION)
        self.may_use_chance |= not SUSPECTS.isdisjoint(attribute_names | global_names | imports)
        namespace = function.__globals__
        for name in sorted(namespace if "globals" in global_names else global_names):
            self._watch(name, entry, namespace, name)
            if name not in namespace:
                self._check_purity(name, "builtins", name)
        for name in imports:
            self._follow(name, sys.modules.get(name))
        self.guards.watch(f"the code of {path}", getattr, function, "__code__")
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._watch(f"the defaults of {path}", getattr, function, part)
        if vars(function):
            self._objects.append((path, function, set()))

    def _watch_items(self, path: str, container: Any, items: Any) -> None:
        for position, item in enumerate(self.guards.watch_items(path, container, items)):
            self._follow(f"{path}[{position}]", item)

    def _visit_object(self, path: str, value: Any) -> None:
        if isinstance(value, Mapping):
            self.guards.watch_items(f"the keys of {path}", value, tuple)
            self.guards.watch_items(path, value, _values, keys=list(value))
            for key, item in value.items():
                self._follow(f"{path}[{key!r}]", item)
                self._follow(f"a key of {path}", key)
        elif isinstance(value, (tuple, frozenset)):
            for position, item in enumerate(value):
                self._follow(f"{path}[{position}]", item)
        elif isinstance(value, (list, set, deque, bytearray)):
            self._watch_items(path, value, tuple)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._follow(path, part)
        elif callable(value) and not isinstance(value, type):  # such as a cached function
            self._follow(path, getattr(value, "__dict__", {}).get("__wrapped__"))
        if type(value) in (dict, list, tuple, set, frozenset):
            return
        if isinstance(value, type):
            self._check_purity(path, value.__module__, value.__name__)
        self._objects.append((path, value, set()))
        for cls in value.__mro__ if isinstance(value, type) else type(value).__mro__:
            if _is_users(cls) and cls is not value:
                self._follow(cls.__name__, cls)

    def _watch_attributes(self, path: str, owner: Any, watched: set[str]) -> None:
        names = self._attribute_names
        if isinstance(owner, types.ModuleType):
            own, is_users = set(vars(owner)), not _is_library_module(owner)
            for name in names - watched:
                self._check_purity(f"{path}.{name}", owner.__name__, name)
            if owner.__name__.partition(".")[0] in _STABLE_MODULES:
                watched |= names
                return
        else:
            cls = owner if isinstance(owner, type) else type(owner)
            is_users = _is_users(cls) or isinstance(owner, types.SimpleNamespace)
            own = set(getattr(owner, "__dict__", ()))
            if not isinstance(owner, type):
                own |= {slot for each in cls.__mro__ for slot in vars(each).get("__slots__", ())}
            elif not is_users:
                for name in names - watched:
                    self._check_purity(f"{path}.{name}", cls.__module__, name)
                watched |= names
                return
        wanted = own & names
        if isinstance(owner, type):
            # Python calls special methods without naming them. A custom op's own always run.
            wanted |= {
                name for name in own if name.startswith("__") and callable(vars(owner)[name])
            }
            if issubclass(owner, Custom):
                self._watch_without_following(
                    path, owner, {"forward", "backward"} - watched, watched
                )
        if is_users and not isinstance(owner, types.ModuleType):
            # An attribute that it lacks today could hide one that it inherits tomorrow.
            wanted |= {name for name in names if hasattr(cls, name)} - set(dir(type))
        reads_all = is_users and not names.isdisjoint(_REFLECTION)
        if reads_all or isinstance(owner, Optimizer):
            wanted |= {name for name in own if not name.startswith("__")}
            if reads_all and "the names" not in watched and hasattr(owner, "__dict__"):
                watched.add("the names")
                self.guards.watch_items(f"the attributes of {path}", vars(owner), tuple)
        for name in sorted(wanted - watched):
            watched.add(name)
            self._watch(f"{path}.{name}", own_attribute, owner, name)

    def _watch_without_following(
        self, path: str, owner: type, names: set[str], watched: set[str]
    ) -> None:
        for name in names:
            watched.add(name)
            self.guards.watch(f"{path}.{name}", own_attribute, owner, name)


def _values(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(mapping.values())
