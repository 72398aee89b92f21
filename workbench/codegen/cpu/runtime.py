"""Loading `runtime.ll`, which is the way into generated code, and starting its threads."""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import psutil

from workbench.codegen.cpu import machine

MISMATCH = 2  # an array is not laid out as the program expects
MOST_THREADS = 16
_METH_FASTCALL = 0x80
_WORKER_COUNT, _FIRST_WORKER = 5, 6  # slots of the pool


def source_for(target: machine.Target) -> str:
    return Template(files(__package__).joinpath("runtime.ll").read_text()).substitute(
        header_words=object.__basicsize__ // 8,
        ndarray=id(np.ndarray),
        mismatch=MISMATCH,
        pause="call void @llvm.x86.sse2.pause()" if target.is_x86 else "",
        patience=10_000 if target.is_x86 else 200_000,
    )


def thread_count() -> int:
    """Like BLAS, it heeds OMP_NUM_THREADS, which tools such as joblib set for their workers."""
    asked, process = os.environ.get("OMP_NUM_THREADS", ""), psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return max(min(int(asked) if asked.isdigit() else MOST_THREADS, cores or 1, MOST_THREADS), 1)


def _python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class Runtime:
    def __init__(self) -> None:
        source, word = source_for(machine.host()), ctypes.c_void_p
        self._pool = np.zeros(_FIRST_WORKER + 2 * MOST_THREADS, np.uint64)
        imports = {"pool": self._pool.ctypes.data}
        for name in re.findall(r"declare \w+ @(\w+)", source):
            imports[name] = ctypes.cast(_python(name, None), word).value or 0
        self._code = machine.load(
            source, machine.host(), imports, "call", "serve", "in_parallel", "work"
        )
        self.exports = {name: self._code[name] for name in ("serve", "in_parallel")}
        # A built-in function costs 50 ns to call, and `ctypes` a microsecond for each array.
        self._name = ctypes.create_string_buffer(b"call")
        self._method = (word * 4)(ctypes.addressof(self._name), self._code["call"], _METH_FASTCALL)
        make = _python("PyCFunction_NewEx", ctypes.py_object, word, word, word)
        self.call: Callable[..., int] = make(self._method, None, None)
        _python("Py_IncRef", None, ctypes.py_object)(self)  # its threads outlive the interpreter
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._pool.fill(0))

    def start_threads(self) -> None:
        word, pool = ctypes.c_void_p, self._pool
        with _lock:
            for number in range(int(pool[_WORKER_COUNT]), thread_count() - 1):
                worker = pool[_FIRST_WORKER + 2 * number :]
                worker[1] = lock = _python("PyThread_allocate_lock", word)()
                _python("PyThread_acquire_lock", None, word, ctypes.c_int)(lock, 1)
                _python("PyThread_start_new_thread", None, word, word)(
                    self._code["work"], worker.ctypes.data
                )
                pool[_WORKER_COUNT] += 1


_lock = threading.Lock()
_made: list[Runtime] = []


def runtime() -> Runtime:
    with _lock:
        if not _made:
            _made.append(Runtime())
    return _made[0]
