"""Arrays as tensors and tensors as arrays, in the same memory."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from workbench.core import devices
from workbench.core.errors import DeviceError, UnsupportedError
from workbench.core.gpu import runtime
from workbench.core.op import Value

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
TORCH_DTYPES: dict[np.dtype[Any], torch.dtype] = {
    np.dtype(name): getattr(torch, name) for name in [*_NAMES.split(), "complex64", "complex128"]
}
_has_storage, _from_capsule = torch._C._has_storage, torch._C._from_dlpack
ORDINARY = frozenset({Tensor, torch.nn.Parameter})
_IN_NUMPY = frozenset(TORCH_DTYPES.values())


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    native = np.dtype(dtype).newbyteorder("=")
    if native not in TORCH_DTYPES:
        raise UnsupportedError(f"PyTorch has no dtype {native}. Convert with .astype(np.float64).")
    return TORCH_DTYPES[native]


def torch_device(name: Any) -> Any:
    """Torch's name for a workbench device."""
    if not isinstance(name, str) or name.startswith("cuda"):
        return name
    return devices.resolve(name).replace("gpu", "cuda")


def as_tensor(value: Value) -> Tensor:
    """A tensor on the memory of a raw array. Torch would write through it even if read-only."""
    if type(value) is np.ndarray and value.flags.carray and value.dtype in TORCH_DTYPES:
        return _from_capsule(value.__dlpack__())  # the same, without asking it for its device
    if isinstance(value, np.generic):
        value = np.copy(value)
    if value.dtype not in TORCH_DTYPES:
        torch_dtype(value.dtype)
        value = value.astype(value.dtype.newbyteorder("="))
    size = value.itemsize
    for stride in value.strides:
        if stride < 0 or stride % size:
            return from_dlpack(value.copy())
    if type(value) is np.ndarray and not value.flags.aligned:
        value = value.copy()
    return from_dlpack(value)


def as_raw(tensor: Tensor, what: str) -> Value:
    """A NumPy or CuPy array on the memory of a tensor. `what` names it in an error."""
    if tensor.is_cpu:
        try:
            return tensor.numpy(force=True)  # which copies only to apply a pending conjugation
        except (TypeError, RuntimeError):
            pass  # the reason is found below
    if tensor.dtype not in _IN_NUMPY:
        raise UnsupportedError(
            f"{what} has dtype {tensor.dtype}, which NumPy lacks. Convert it on Torch's side, as "
            "in wb.torch.wrap(lambda x: f(x).float())."
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise UnsupportedError(
            f"{what} is sparse or nested, and a wb.Array is dense. Convert it on Torch's side, as "
            "in wb.torch.wrap(lambda x: f(x).to_dense())."
        )
    if tensor.is_cpu:
        raise UnsupportedError(f"{what} is a {type(tensor).__name__}, which holds no plain array.")
    if not tensor.is_cuda:
        raise DeviceError(f'{what} is on "{tensor.device}". Devices are "cpu" and "gpu:N".')
    cupy = runtime.modules.cupy
    with cupy.cuda.Device(tensor.device.index):
        return devices.adopt(cupy.from_dlpack(tensor.detach().resolve_conj().resolve_neg()))


def has_entries(tensor: Tensor) -> bool:
    """Whether it is an array of numbers that `on_host` can give."""
    if type(tensor) not in ORDINARY:
        wraps_others = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        if wraps_others or torch.nn.parameter.is_lazy(tensor):
            return False
    if not _has_storage(tensor):  # such as the stand-ins of `vmap`
        return tensor.layout not in (torch.strided, torch._mkldnn)  # type: ignore[attr-defined]
    return not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def on_host(tensor: Tensor) -> Value:
    """The entries of any tensor as a NumPy array, which may be on the tensor's own memory."""
    try:
        return tensor.numpy(force=True)
    except TypeError:  # it is sparse, or has a dtype such as bfloat16, which a wider one holds
        wider = torch.complex64 if tensor.is_complex() else torch.float32
        dtype = tensor.dtype if tensor.dtype in _IN_NUMPY else wider
        return tensor.detach().to_dense().to(dtype).numpy(force=True)


@contextlib.contextmanager
def on_cupys_stream(device: str) -> Iterator[None]:
    """Queue Torch's kernels where CuPy queues its own.

    DLPack orders only the handing over. Each library's allocator also takes freed memory to be
    safe for its own stream at once, which is true only if the two share that stream.
    """
    if device == "cpu":
        yield
        return
    cupy, number = runtime.modules.cupy, runtime.number_of(device)
    if not torch.cuda.is_available():
        raise DeviceError(
            f"This build of PyTorch cannot use {device}. Install one with CUDA, or move the "
            'arrays with x.to("cpu").'
        )
    with cupy.cuda.Device(number), torch.cuda.device(number):
        pointer, own = cupy.cuda.get_current_stream().ptr, torch.cuda.current_stream()
        if pointer == own.cuda_stream:
            yield
            return
        shared = torch.cuda.get_stream_from_external(pointer) if pointer else None
        shared = shared or torch.cuda.default_stream()
        shared.wait_stream(own)  # where a module's parameters were last written
        try:
            with torch.cuda.stream(shared):
                yield
        finally:
            own.wait_stream(shared)


def vjp(
    results: list[Tensor], gradients: list[Tensor | None], inputs: list[Tensor], again: bool = False
) -> list[Tensor | None]:
    """Torch's backward from some results to `inputs`. With `again` it can be differentiated."""
    pairs = [
        (result, g.to(result.device, result.dtype))
        for result, g in zip(results, gradients, strict=True)
        if g is not None and result.requires_grad
    ]
    if not pairs or not inputs:
        return [None] * len(inputs)
    heads, seeds = zip(*pairs, strict=True)
    shares: Any = torch.autograd.grad(
        heads, inputs, seeds, retain_graph=True, create_graph=again, allow_unused=True
    )
    return [None if share is None else share.to_dense() for share in shares]
