"""A strict stand-in for CuPy, with two GPUs that are really NumPy on the host.

It offers a name, method, keyword or dtype only if the installed CuPy does, refuses what CuPy
refuses, and is wrong wherever CuPy is silently different from NumPy. `installed()` puts it in
CuPy's place, and gives the `Machine` that counts transfers and waits.

To add to it, give `modules.cupy` or `modules.cuda` the member. An array's `.data.ptr` is a host
address, on which `kernels` runs generated CUDA C.
"""

from contextlib import contextmanager

from cupy_stand_in import modules
from cupy_stand_in.machine import machine
from workbench.core.gpu import array, draws, runtime


def _forget_devices():
    runtime.in_use.clear()
    draws.states.clear()
    array.forget_uploads()


@contextmanager
def installed():
    real = dict(vars(runtime.modules))
    _forget_devices()
    machine.reset()
    vars(runtime.modules).update(
        cupy=modules.cupy, cupyx=modules.cupyx, special=modules.special, sparse=modules.sparse
    )
    try:
        yield machine
    finally:
        _forget_devices()
        vars(runtime.modules).clear()
        vars(runtime.modules).update(real)
