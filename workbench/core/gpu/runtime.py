"""Finding CuPy and its devices, and running a call on one of them."""

import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

from workbench.core.errors import DeviceError, DeviceMemoryError

# The total memory of each GPU that has been used, by name. While it is empty nothing can be on one.
in_use: dict[str, int] = {}


class _Modules:
    """CuPy's modules, each imported when it is first needed."""

    @cached_property
    def cupy(self) -> Any:
        try:
            return importlib.import_module("cupy")
        except ImportError as error:
            raise DeviceError(
                "A GPU needs CuPy, which cannot be imported. Install the build for your driver "
                'with `pip install "cupy-cuda13x[ctk]"` or "cupy-cuda12x[ctk]", or use '
                'device="cpu".'
            ) from error

    cupyx = cached_property(lambda _: importlib.import_module("cupyx"))
    special = cached_property(lambda _: importlib.import_module("cupyx.scipy.special"))
    sparse = cached_property(lambda _: importlib.import_module("cupyx.scipy.sparse"))


modules = _Modules()


def open_device(number: int | None) -> str:
    """The name of a GPU, by default the current one, which must exist."""
    try:
        count = modules.cupy.cuda.runtime.getDeviceCount()
    except modules.cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"CuPy finds no usable GPU ({error}). Check that `nvidia-smi` lists one, that "
            "CUDA_VISIBLE_DEVICES does not hide it, and that the NVIDIA driver is new enough for "
            'this build of CuPy (an older one takes `[cuda12]`). Or use device="cpu".'
        ) from error
    if (number or 0) >= count:
        known = "".join(f'device="gpu:{each}" or ' for each in range(count))
        raise DeviceError(f'There is no device "gpu:{number or 0}". Use {known}device="cpu".')
    return name_of(modules.cupy.cuda.runtime.getDevice() if number is None else number)


def name_of(number: int) -> str:
    name = f"gpu:{number}"
    if name not in in_use:
        in_use[name] = modules.cupy.cuda.Device(number).mem_info[1]
    return name


def number_of(device: str) -> int:
    return int(device[4:])


def run(device: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """CuPy computes and allocates on the current device, wherever the operands are."""
    number = int(device[4:])
    try:
        if modules.cupy.cuda.runtime.getDevice() == number:
            return function(*args, **kwargs)
        with modules.cupy.cuda.Device(number):
            return function(*args, **kwargs)
    except modules.cupy.cuda.memory.OutOfMemoryError as error:
        raise DeviceMemoryError(
            f"{device} has run out of memory. {error} Use a smaller batch or float32, let go of "
            "held tapes with tape.free() and of cached buffers with f.free(), or keep less for "
            "inspection with wb.set_memory_limit."
        ) from error


def mixed(devices: set[str]) -> DeviceError:
    return DeviceError(
        f"These arrays are on {' and '.join(sorted(devices))}. Move one with x.to(device)."
    )
