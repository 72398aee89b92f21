"""Whose code something is, and which names a piece of code mentions."""

import dis
import functools
import os
import sys
import sysconfig
import types
from dataclasses import dataclass, field

import workbench

_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")},
    os.path.dirname(workbench.__file__) + os.sep,
    os.path.join(os.path.dirname(workbench.__path__[0]), "extensions", "workbench_torch", ""),
    "<frozen",
)
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
# Code that mentions one of these can use attributes that it does not name.
_REFLECTION = {"getattr", "setattr", "hasattr", "vars", "__dict__", "globals"}
_REFLECTION |= {"asdict", "astuple", "attrgetter", "methodcaller"}


def is_library_file(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARY_FOLDERS)


def is_library_module(module: types.ModuleType) -> bool:
    was_imported = getattr(module, "__spec__", None) is not None
    return was_imported and is_library_file(getattr(module, "__file__", None))


def is_users_class(cls: type) -> bool:
    name = str(cls.__module__)
    module = sys.modules.get(name)
    in_a_library = name != "__main__" and module is not None and is_library_module(module)
    return bool(cls.__flags__ & _HEAP_TYPE) and not in_a_library


@dataclass
class Mentions:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)  # the attributes that it assigns
    imports: set[str] = field(default_factory=set)
    reflects: bool = False
    tests_for_numpy: bool = False  # it asks whether something is one of NumPy's own types

    def update(self, other: "Mentions") -> None:
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.stored |= other.stored
        self.imports |= other.imports
        self.reflects |= other.reflects
        self.tests_for_numpy |= other.tests_for_numpy

    @property
    def names(self) -> set[str]:
        return self.globals | self.attributes | self.imports


@functools.lru_cache(maxsize=4096)
def mentions_in(code: types.CodeType) -> Mentions:
    """Those of nested functions and comprehensions too."""
    found = Mentions()
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        found.reflects |= kind == "MATCH_CLASS"
        if instruction.opcode not in dis.hasname:
            continue
        if kind.endswith(("_GLOBAL", "LOAD_NAME")):
            found.globals.add(name)
        elif kind == "IMPORT_NAME":
            found.imports.add(name)
        else:
            found.attributes.add(name)
        if kind == "STORE_ATTR":
            found.stored.add(name)
    found.reflects |= not _REFLECTION.isdisjoint(found.names)
    asks_for_a_type = not found.globals.isdisjoint({"isinstance", "type"})
    names_numpys = not found.names.isdisjoint({"ndarray", "generic", "floating", "number"})
    found.tests_for_numpy = (asks_for_a_type and names_numpys) or "isscalar" in found.names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found.update(mentions_in(constant))
    return found
