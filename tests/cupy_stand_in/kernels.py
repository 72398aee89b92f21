"""NVRTC and modules. A kernel's own source runs on the host, compiled by g++ with `grid.cpp`.

Each also goes through the real NVRTC, in batches. Either compiler sees a kernel only once.
"""

import ctypes
import functools
import itertools
import re
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import cupy as real
import numpy as np

from cupy_stand_in.machine import machine
from cupy_stand_in.streams import get_current_stream

_START = 'extern "C" __global__'
_BATCH = 200
_UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfc fabs floor ceil trunc rint"""
_ARITIES = dict.fromkeys(_UNARY.split(), 1)
_ARITIES |= dict.fromkeys(["pow", "fmod", "copysign", "atan2", "hypot"], 2)
# What CUDA has built in. Headers would take longer to compile than the kernels do.
_SHIM = """
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads() barrier(__LINE__)
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
template <class T> void atomicAdd(T* at, T value) { *at += value; }
template <class T> void atomicMax(T* at, T value) { if (value > *at) *at = value; }
extern "C" struct Index { unsigned x; } threadIdx, blockIdx, gridDim;
extern "C" void barrier(int);
""" + "".join(
    f'extern "C" {kind} {name}{suffix}({", ".join([kind] * count)});\n'
    for name, count in _ARITIES.items()
    for kind, suffix in (("float", "f"), ("double", ""))
)
_lock = threading.RLock()
_entries = {}  # by the text of a kernel
_unchecked = {}  # for each prelude and set of options, the kernels that NVRTC has yet to see
_seen = set()
_turns = itertools.count()
loaded = weakref.WeakSet()


def _library(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{next(_turns)}.so"
        command = ["g++", "-xc++", "-", "-pipe", "-shared", "-fPIC", "-w", "-o", path, *options]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return ctypes.PyDLL(path, ctypes.RTLD_GLOBAL)  # which keeps the GIL, so launches take turns


@functools.cache
def _grid():
    launch = _library(
        Path(__file__).with_name("grid.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE"
    ).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_int] * 2, *[ctypes.c_bool] * 2]
    launch.restype = ctypes.c_bool
    return launch


def _split(source):
    prelude, *kernels = source.split(_START)
    return prelude, [_START + each.rstrip() for each in kernels]


def _signature(kernel):
    name, parameters = re.search(r"^(\w+)\((.*)\) \{$", kernel, re.MULTILINE).groups()
    return name, [each.rsplit(" ", 1)[0] for each in parameters.split(", ") if each]


def prepare(sources):
    """Compile for the host, all at once, the kernels that are new."""
    with _lock:
        parts = list(map(_split, sources))
        new = list(dict.fromkeys(x for _prelude, each in parts for x in each if x not in _entries))
        if not new:
            return
        lines = [_SHIM, parts[0][0], *new]
        for name, kinds in map(_signature, new):
            arguments = ", ".join(f"({kind})x[{at}]" for at, kind in enumerate(kinds))
            lines.append(f'extern "C" void run_{name}(u64* x) {{ {name}({arguments}); }}')
        _grid()
        # Signed overflow traps, as the C in which it is undefined could do anything on a GPU.
        checks = "-fsanitize=signed-integer-overflow,shift", "-fsanitize-undefined-trap-on-error"
        library = _library("\n".join(lines), "-nostdlib", "-ffp-contract=off", *checks)
        _entries.update({each: library[f"run_{_signature(each)[0]}"] for each in new})


def check_with_nvrtc(fewest=1):
    """Compile the kernels that have been waiting. NVRTC needs no GPU."""
    nvrtc = real.cuda.nvrtc
    with _lock:
        for prelude, options in [key for key, each in _unchecked.items() if len(each) >= fewest]:
            source = "\n".join([prelude, *_unchecked.pop((prelude, options))])
            program = nvrtc.createProgram(source, "batch.cu", (), ())
            try:
                nvrtc.compileProgram(program, options)
            except nvrtc.NVRTCError:
                raise AssertionError(nvrtc.getProgramLog(program)) from None
            finally:
                nvrtc.destroyProgram(program)


def _create_program(src, name, headers, include_names):
    return SimpleNamespace(source=src)


def _compile_program(prog, options):
    prelude, kernels = _split(prog.source)
    with _lock:
        _unchecked.setdefault((prelude, options), []).extend(x for x in kernels if x not in _seen)
        _seen.update(kernels)
    check_with_nvrtc(_BATCH)


NVRTC = {
    "NVRTCError": real.cuda.nvrtc.NVRTCError,
    "getSupportedArchs": real.cuda.nvrtc.getSupportedArchs,
    "createProgram": _create_program,
    "compileProgram": _compile_program,
    "getCUBIN": lambda prog: prog.source.encode(),
    "destroyProgram": lambda prog: None,
}


class Module:
    def load(self, cubin):
        self.device, source = machine.thread.device, cubin.decode()
        self._kernels = {_signature(each)[0]: each for each in _split(source)[1]}
        prepare([source])
        loaded.add(self)

    def get_function(self, name):
        return Function(self, self._kernels[name])


class Function:
    def __init__(self, module, text):
        self.module, self._entry = module, ctypes.cast(_entries[text], ctypes.c_void_p)
        self._count, self._has_barriers = len(_signature(text)[1]), "__syncthreads" in text
        self._most_threads = int(re.search(r"__launch_bounds__\((\d+)\)", text)[1])

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is type(block) is tuple
        assert all(type(each) in (np.uint64, np.int64) for each in args)
        assert len(args) == self._count <= 512  # 4 KB
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 1 << 31 and 0 < threads <= self._most_threads
        assert self.module.device == machine.thread.device, "a module belongs to one device"
        arguments = b"".join([each.tobytes() for each in args])
        entry, has_barriers, module = self._entry, self._has_barriers, weakref.ref(self.module)

        def run():
            assert module() is not None, "its module has been unloaded"
            machine.counts["kernels"] += 1
            backwards = hash((next(_turns), 0)) % 3 == 0
            assert _grid()(entry, arguments, blocks, threads, has_barriers, backwards), "a barrier"

        (stream or get_current_stream()).queue(run)
