"""The processor to compile for, and turning LLVM IR into code that it can run."""

import functools
import itertools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # such as "+avx2,+fma"

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if self.has("avx2") else 16

    @functools.cached_property
    def has_masks(self) -> bool:
        """Whether leaving out some lanes of a load or a store is free."""
        return self.has("avx512bw") and self.has("avx512vl")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_masks else 32

    @functools.cached_property
    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=1, reloc="pic", codemodel="small", jit=True
        )

    def compile(self, source: str, to_assembly: bool = False) -> Any:
        """The IR is already vectorised, so none of LLVM's slow optimisation passes are run."""
        # A context keeps every constant that it has seen, so each module gets its own.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.verify()
            return (self.machine.emit_assembly if to_assembly else self.machine.emit_object)(module)


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _linker() -> Any:
    # The older linker may put a module's code and constants more than 2 GB apart, and then aborts.
    return llvm.create_lljit_compiler(use_jit_link=True)


_next_number = itertools.count().__next__
_loaded: weakref.WeakValueDictionary[tuple[str, Target], Any] = weakref.WeakValueDictionary()


def load(source: str, target: Target, imports: Mapping[str, int], *exports: str) -> Any:
    """A map from `exports` to addresses. The code is unloaded when nothing refers to the map."""
    library = _loaded.get((source, target))
    if library is None:
        builder = llvm.JITLibraryBuilder().add_object_img(target.compile(source))
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        library = builder.add_current_process().link(_linker(), f"workbench{_next_number()}")
        _loaded[source, target] = library
    return library


def loaded_count() -> int:
    return len(_loaded)
