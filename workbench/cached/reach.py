"""Everything outside its arguments that a function can read: what its guards must watch.

The walk starts at the function and follows globals, closures, defaults, containers and attributes.
It goes into the user's code, and stops at that of installed libraries.
"""

import array
import contextvars
import functools
import logging
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from typing import Any

import numpy as np

from workbench.cached.chance import GENERATORS, is_suspect
from workbench.cached.guards import MISSING, Guards, cell_contents, entry, own_attribute
from workbench.cached.mentions import (
    Mentions,
    is_library_file,
    is_library_module,
    is_users_class,
    mentions_in,
)
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.errors import TraceError
from workbench.core.sparse import is_sparse
from workbench.custom.base import Custom
from workbench.optim import Optimizer

LARGEST_REACH = 1_000_000

_NO_STATE = (bool, int, float, complex, str, bytes, range, slice, np.number, np.bool, np.dtype)
_OF_NO_CONCERN = (*_NO_STATE, np.ufunc, logging.Logger, type(None), type(MISSING))
_STABLE_MODULES = ("builtins", "math", "numpy", "operator", "scipy", "workbench")
_SEES_ANYTHING = {"input", "eval", "exec", "getenv"}
# Classes from these modules read no attributes of their own accord.
_INERT_BASES = ("builtins", "abc", "typing", "enum", "collections.abc", "workbench.custom")
_OURS = ("workbench", "workbench_torch")
_PLAIN_CONTAINERS = (dict, list, tuple, set, frozenset)


def _library_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _hides_its_data(value: Any) -> bool:
    is_buffer = isinstance(value, (np.void, array.array, bytearray))
    return is_buffer or is_sparse(value) or _library_of(value) in ("pandas", "torch")


class Reach:
    """Walks from some roots. Afterwards it has their `guards` and the `arrays` that they hold."""

    def __init__(self, roots: list[tuple[str, Any]]) -> None:
        self.guards = Guards()
        self.arrays: list[tuple[str, Array]] = []
        self.generators: dict[str, Any] = {}
        self.impurity: str | None = None  # why no guard could be enough
        self.mentions = Mentions()
        self._seen: dict[int, Any] = {}
        self._unseen = deque(roots)
        # Which attributes matter is known only once all the code has been read.
        self._objects: list[tuple[str, Any, set[str]]] = []
        while self._unseen:
            while self._unseen:
                self._visit(*self._unseen.popleft())
            for path, owner, watched in self._objects:
                self._watch_attributes(path, owner, watched)

    @property
    def may_use_chance(self) -> bool:
        return any(map(is_suspect, self.mentions.names))

    def _follow(self, path: str, value: Any) -> None:
        if not isinstance(value, _OF_NO_CONCERN):
            self._unseen.append((path, value))

    def _watch(self, path: str, read: Any, holder: Any, key: Any) -> None:
        self._follow(path, self.guards.watch(path, read, holder, key))

    def _watch_items(self, path: str, container: Any, items: Any, keys: Any = None) -> None:
        for position, item in enumerate(self.guards.watch_items(path, container, items, keys)):
            self._follow(f"{path}[{position if keys is None else keys[position]!r}]", item)

    def _impure(self, reason: str) -> None:
        self.impurity = self.impurity or reason

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if len(self._seen) > LARGEST_REACH:
            raise TraceError(
                f"A cached function can watch {LARGEST_REACH:,} objects, and this reaches more, "
                f"such as `{path}`. Pass it just the part that it needs as an argument."
            )
        if isinstance(value, Array):
            if value.storage == "dense":  # a CSR one never changes
                self.arrays.append((path, value))
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._watch_items(path, value, lambda objects: tuple(objects.flat))
        elif isinstance(value, np.ndarray) or devices.on_gpu(value):
            self.guards.watch_content(path, value)
        elif _hides_its_data(value):
            self.guards.watch_pickle(path, value)
        elif isinstance(value, GENERATORS):
            self.generators[path] = value
        elif isinstance(value, Iterator):
            self._impure(f"it can advance the iterator `{path}`")
        elif isinstance(value, types.FunctionType):
            self._visit_function(path, value)
        elif isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            self._note_name(path, value.__name__)
            self._follow(path, getattr(value, "__func__", None))
            if not isinstance(value.__self__, types.ModuleType):
                self._follow(path.rpartition(".")[0] or "self", value.__self__)
        else:
            self._visit_contents(path, value)
            self._visit_object(path, value)

    def _note_name(self, path: str, name: str) -> None:
        """A library's function counts under its own name, whatever the user's code calls it."""
        self.mentions.imports.add(name)
        if name in _SEES_ANYTHING:
            self._impure(f"it uses `{path}`")

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if is_library_file(code.co_filename):
            # What a library's function wraps, as `wb.grad(f)` does, may be the user's.
            self._note_name(path, function.__name__)
            wrapped = [cell_contents(cell, None) for _name, cell in cells]
            for each in filter(callable, [*wrapped, getattr(function, "__wrapped__", None)]):
                self._follow(path, each)
            self._follow(path, getattr(function, "registry", None))  # of `singledispatch`
            return
        for name, cell in cells:
            self._watch(name, cell_contents, cell, None)
        mentions, namespace = mentions_in(code), function.__globals__
        self.mentions.update(mentions)
        for name in sorted(namespace if "globals" in mentions.globals else mentions.globals):
            self._watch(name, entry, namespace, name)
            if name not in namespace:
                self._note_name(name, name)
        for name in mentions.imports:
            self._follow(name, sys.modules.get(name))
        self.guards.watch(f"the code of {path}", getattr, function, "__code__")
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self._watch(f"the defaults of {path}", getattr, function, part)
        if vars(function) or mentions.stored:
            self._objects.append((path, function, set()))

    def _visit_contents(self, path: str, value: Any) -> None:
        """What an object holds other than in attributes."""
        if isinstance(value, Mapping):
            self._watch_items(f"the keys of {path}", value, tuple)
            self._watch_items(path, value, lambda mapping: tuple(mapping.values()), list(value))
        elif isinstance(value, (tuple, frozenset)):
            for position, item in enumerate(value):
                self._follow(f"{path}[{position}]", item)
        elif isinstance(value, (list, set, deque, MappingView)):
            self._watch_items(path, value, tuple)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._follow(path, part)
        elif isinstance(value, (staticmethod, classmethod, property, functools.cached_property)):
            for name in ("__func__", "fget", "fset", "func"):
                self._follow(path, getattr(value, name, None))
        elif isinstance(value, weakref.ref):
            self._watch(path, lambda reference, _key: reference(), value, None)
        elif isinstance(value, contextvars.ContextVar):
            self._watch(path, contextvars.ContextVar.get, value, MISSING)
        elif isinstance(value, (operator.attrgetter, operator.methodcaller)):
            self.mentions.reflects = True
        elif callable(value) and not isinstance(value, type):  # such as a cached function
            self._follow(path, getattr(value, "__dict__", {}).get("__wrapped__"))

    def _visit_object(self, path: str, value: Any) -> None:
        if type(value) in _PLAIN_CONTAINERS:
            return
        if isinstance(value, type):
            self._note_name(path, value.__name__)
        if _library_of(value) in ("_queue", "_io", "socket", "sqlite3"):
            self._impure(f"it can read from `{path}`")
        self._objects.append((path, value, set()))
        for cls in (value if isinstance(value, type) else type(value)).__mro__:
            if is_users_class(cls):
                self._follow(cls.__name__, cls)

    def _watch_attributes(self, path: str, owner: Any, watched: set[str]) -> None:
        names, watches_the_set = self._attributes_that_matter(owner)
        if watches_the_set and hasattr(owner, "__dict__") and "" not in watched:
            watched.add("")
            self.guards.watch_items(f"the attributes of {path}", vars(owner), tuple)
        is_custom = isinstance(owner, type) and issubclass(owner, Custom)
        for name in sorted(names - watched):
            watched.add(name)
            value = self.guards.watch(f"{path}.{name}", own_attribute, owner, name)
            if not (is_custom and name in ("forward", "backward")):  # those run at every call
                self._follow(f"{path}.{name}", value)

    def _attributes_that_matter(self, owner: Any) -> tuple[set[str], bool]:
        """Their names, and whether it also matters if any other is added."""
        mentions = self.mentions
        own = set(getattr(owner, "__dict__", ()))
        if isinstance(owner, types.ModuleType):
            if owner.__name__.partition(".")[0] in _STABLE_MODULES:
                return set(), False
            if is_library_module(owner):
                return own & mentions.attributes, False
            cls: type = type(owner)
        elif isinstance(owner, type):
            cls = owner
            if not is_users_class(cls):
                return set(), False
        else:
            cls = type(owner)
            own |= {slot for each in cls.__mro__ for slot in vars(each).get("__slots__", ())}
        ordinary = {name for name in own if not name.startswith("__")}
        if _library_of(owner) in _OURS and not isinstance(owner, Optimizer):
            return set(), False
        holds_data_only = (types.SimpleNamespace, types.ModuleType, types.FunctionType, type)
        is_opaque = not isinstance(owner, holds_data_only) and any(
            not is_users_class(each) and not str(each.__module__).startswith(_INERT_BASES)
            for each in cls.__mro__
        )
        # We do not read a library's methods, so we must take it that they use every attribute.
        names = ordinary if is_opaque or mentions.reflects else own & mentions.attributes
        # One that it lacks today may be assigned, or come to hide one that it inherits.
        inherited = {name for name in mentions.attributes if hasattr(cls, name)} - set(dir(type))
        names = names | mentions.stored | (inherited if is_users_class(cls) else set())
        if isinstance(owner, type):  # Python calls special methods without naming them
            names |= {name for name in own - ordinary if callable(vars(owner)[name])}
            names |= own & {"forward", "backward"} if issubclass(owner, Custom) else set()
        return names, is_opaque or mentions.reflects
