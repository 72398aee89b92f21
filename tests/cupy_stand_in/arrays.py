"""`cupy.ndarray` and `cupy.ufunc`."""

import functools
import operator
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np

from cupy_stand_in.machine import Device, machine
from cupy_stand_in.signatures import as_numpy_takes_them

_NUMBERS = (bool, int, float, complex, np.number, np.bool)
_WAITING_METHODS = {"nonzero", "compress", "choose"}
_VIEWS = {"reshape", "transpose", "swapaxes", "squeeze", "diagonal", "ravel", "view"}
# The dtypes that have an atomic operation, from `_scatter_op_single` in CuPy's source.
_ATOMIC = {"add": "iIlLqQefd", "max": "iIlLqQfd", "min": "iIlLqQfd", "sub": "iI"}


class _Pointer:
    def __init__(self, array):
        self._array, self.mem = array, (array if array.base is None else array.base).host

    @property
    def ptr(self):
        return self._array.host.ctypes.data


class ndarray:
    """`host` and `number` are the stand-in's own: its entries, and the GPU that has them."""

    __slots__ = ("__weakref__", "base", "host", "number")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, base=None):
        self.host, self.base = np.asarray(host), base
        self.number = machine.thread.device if base is None else base.number
        if self.host.dtype.char not in "?bhilqBHILQefdFD":
            raise ValueError(f"Unsupported dtype {self.host.dtype}")
        if base is None:
            machine.allocate(self.host.nbytes)

    shape, dtype, ndim, size, itemsize, nbytes, strides = (
        property(operator.attrgetter(f"host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides")
    )
    data = property(_Pointer)
    device = property(lambda self: Device(self.number))
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._view(self.host.real) if self.dtype.kind == "c" else self)

    @property
    def imag(self):
        return self._view(self.host.imag) if self.dtype.kind == "c" else ndarray(self.host * False)

    @property
    def flags(self):
        flags = self.host.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __dlpack_device__(self):
        return 2, self.number  # kDLCUDA

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):  # kDLCPU
            raise BufferError("Unsupported device in DLTensor.")
        return self.get().__dlpack__(**options)

    def _view(self, host):
        return ndarray(host, self if self.base is None else self.base)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self, stream=None, order="C", out=None, blocking=True):
        if self.size:
            machine.download(self.nbytes)
        return np.array(self.host, order=order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        if not copy and self.dtype == dtype:
            return self
        machine.launch(self)
        return ndarray(self.host.astype(dtype, order))

    def copy(self, order="C"):
        """The one way across: the copy is on the current device."""
        machine.launch()
        return ndarray(self.host.copy(order))

    def fill(self, value):
        if np.ndim(value.host if isinstance(value, ndarray) else value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        machine.launch(self)
        self.host[...] = value.host if isinstance(value, ndarray) else np.asarray(value, self.dtype)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __reduce__(self):
        return array, (self.get(),)

    def _index(self, index):
        """The index as NumPy takes it, and whether it is advanced. Integer arrays wrap around."""
        parts = [*index] if isinstance(index, tuple) else [index]
        arrays = {
            at: x if isinstance(x, ndarray) else array(x, None if np.size(x) else int)
            for at, x in enumerate(parts)
            if not (x is None or x is ... or isinstance(x, slice | np.integer) or type(x) is int)
        }
        if not arrays:
            return (*parts, *[...] * (... not in parts)), False
        machine.launch(self, *arrays.values())
        parts = [arrays.get(at, x) for at, x in enumerate(parts)]
        taken = list(map(_axes_taken, parts))
        taken = [
            self.ndim - sum(taken) if x is ... else n for x, n in zip(parts, taken, strict=True)
        ]
        for at, each in arrays.items():
            parts[at] = each.host
            if each.dtype == bool:
                machine.wait()  # to count its entries
            elif each.dtype.kind in "iu" and (size := self.shape[sum(taken[:at])]):
                parts[at] = np.asarray(each.host.astype(np.int64) % size)
        return tuple(parts), True

    def __getitem__(self, index):
        index, advanced = self._index(index)
        return (
            ndarray(np.array(self.host[index], order="C"))
            if advanced
            else self._view(self.host[index])
        )

    def __setitem__(self, index, value):
        (index, advanced), value = self._index(index), _from_protocol(value)
        if not advanced and not isinstance(value, ndarray):
            return self._view(self.host[index]).fill(value)
        value = value if isinstance(value, ndarray) else array(value, self.dtype)
        machine.launch(self, value)
        if advanced:
            # Of several writes to one entry any may win, so here it is the first and not the last.
            places = np.arange(self.size).reshape(self.shape)[index]
            values = np.empty(np.shape(places), self.dtype)
            values[...] = value.host
            self.host.flat[np.ravel(places)[::-1]] = values.ravel()[::-1]
            return None
        target = self.host[index]
        same_layout = (target.shape, target.strides) == (value.shape, value.strides)
        shifted = np.may_share_memory(target, value.host) and target.ctypes.data != value.data.ptr
        assert not (same_layout and target.flags.c_contiguous and shifted), "memcpy with overlap"
        target[...] = value.host
        return None

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        from cupy_stand_in.modules import cupy, special

        given = (*inputs, *options.get("out", ()))
        function = getattr(cupy, ufunc.__name__, None) or getattr(special, ufunc.__name__, None)
        if function is None or not all(
            isinstance(_from_protocol(x), (ndarray, np.ndarray, *_NUMBERS)) for x in given
        ):
            return NotImplemented
        if "out" in options:
            (options["out"],) = options["out"]
        return (function if method == "__call__" else getattr(function, method))(*inputs, **options)

    def __array_function__(self, function, types, args, kwargs):
        from cupy_stand_in.modules import cupy

        path = [*function.__module__.split(".")[1:], function.__name__]
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), path, cupy)
        if found in (None, function) or not all(issubclass(t, ndarray | np.ndarray) for t in types):
            return NotImplemented
        return found(*args, **kwargs)


def _axes_taken(part):
    if isinstance(part, ndarray) and part.dtype == bool:
        return part.ndim
    return int(part is not None and part is not ...)


def _from_protocol(value):
    return value.__cupy_get_ndarray__() if hasattr(value, "__cupy_get_ndarray__") else value


def array(obj, dtype=None, copy=True, order="K", **_options):
    obj = _from_protocol(obj)
    if isinstance(obj, ndarray):
        if obj.number != machine.thread.device:
            if not (obj.flags.c_contiguous or obj.flags.f_contiguous):
                raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
            obj = obj.copy("K")
        return obj.astype(dtype or obj.dtype, copy=copy)
    host = np.array(obj, dtype, order="F" if getattr(getattr(obj, "flags", 0), "fnc", 0) else "C")
    if host.ndim and host.size:  # a single number goes as the argument of a kernel
        machine.upload(host.nbytes)
    return ndarray(host)


def on_host(value, found):
    """The entries of the arrays in an argument, which are added to `found`."""
    value = _from_protocol(value)
    if isinstance(value, ndarray):
        found.append(value)
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(on_host(x, found) for x in value) if type(value) in (list, tuple) else value


def on_device(result, sources):
    """Never a scalar. A view stays one."""
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))([on_device(x, sources) for x in result])
    if isinstance(result, np.ndarray):
        for source in sources:
            if result is source.host or np.may_share_memory(result, source.host):
                return source._view(result)
    return ndarray(result) if isinstance(result, (np.ndarray, *_NUMBERS)) else result


def computed(function, args, options, is_view=False):
    """Run one of NumPy's functions as a kernel, which warns of nothing."""
    found = []
    args, options = on_host(args, found), {k: on_host(x, found) for k, x in options.items()}
    if not is_view:
        machine.launch(*found)
    with np.errstate(all="ignore"):
        return on_device(function(*args, **options), found)


def _method(name):
    def method(self, *args, **kwargs):
        required, options = as_numpy_takes_them(
            getattr(real_cupy.ndarray, name), (self, *args), kwargs
        )
        if name in ("dot", "searchsorted") and not isinstance(required[1], ndarray):
            raise TypeError("Argument has incorrect type")
        if name in _WAITING_METHODS:
            machine.wait()
        if name == "take":
            options["mode"] = "wrap"
        return computed(getattr(np.ndarray, name), required, options, name in _VIEWS)

    return method


for _name in dir(real_cupy.ndarray):
    if _name[0] != "_" and not hasattr(ndarray, _name) and callable(getattr(np.ndarray, _name, 0)):
        setattr(ndarray, _name, _method(_name))
for _convert in (bool, int, float, complex):
    setattr(ndarray, f"__{_convert.__name__}__", lambda self, to=_convert: to(self.get()))


def _operator(ufunc, reflected=False, in_place=False):
    def method(self, other):
        inputs = (other, self) if reflected else (self, other)
        return ufunc(*inputs, **({"out": self} if in_place else {}))

    return method


for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}.items():
    for _prefix, _how in {"": (), "r": (True,), "i": (False, True)}.items():
        if hasattr(real_cupy.ndarray, f"__{_prefix}{_name}__"):
            setattr(ndarray, f"__{_prefix}{_name}__", _operator(_ufunc, *_how))
for _name, _ufunc in {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.abs,
    "invert": np.invert,
}.items():
    setattr(ndarray, f"__{_name}__", lambda self, ufunc=_ufunc: ufunc(self))


def _floor_divide(x, y):
    return np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y)


def _power(x, y):
    if np.result_type(x, y).kind != "i":
        return np.power(x, y)
    return np.where(np.less(y, 0), 0, np.power(x, np.maximum(y, 0))).astype(np.result_type(x, y))


# CuPy's formulas, where they are not NumPy's.
_KERNELS = {
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: (
        (x - _floor_divide(x, y) * y) * (np.result_type(x, y).kind == "f" or y != 0)
    ),
    "power": _power,
}


def _flushed(x):
    """Kernels are compiled with -ftz=true, which makes float32's subnormal numbers zero."""
    if x.dtype == np.float32:
        np.multiply(x, 0, out=x, where=np.abs(x) < np.finfo(np.float32).tiny)
    return x


class ufunc:
    """Takes arrays and numbers only, in the dtypes that CuPy has a loop for."""

    def __init__(self, theirs, numpys):
        self._real, self._numpys = theirs, _KERNELS.get(numpys.__name__, numpys)
        self.nin, self.types = theirs.nin, theirs.types

    @functools.cache  # noqa: B019  (there is one of each ufunc)
    def _has_a_loop(self, kinds):
        def fits(kind, char):
            weak = kind in (bool, int, float, complex)
            return np.result_type(kind(0), char) == char if weak else np.can_cast(kind, char)

        return any(
            all(map(fits, kinds, each.split("->")[0])) for each in self.types if "E" not in each
        )

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        found, (out, *_) = [], args[self.nin :] or (out,)
        inputs = [on_host(x, found) for x in args[: self.nin]]
        if unsupported := [x for x in inputs if not isinstance(x, (np.ndarray, *_NUMBERS))]:
            raise TypeError(f"Unsupported type {type(unsupported[0])}")
        if not self._has_a_loop(
            tuple(x.dtype.char if hasattr(x, "dtype") else type(x) for x in inputs)
        ):
            raise TypeError(f"Wrong type of arguments for {self._real.name}")
        machine.launch(*found)
        with np.errstate(all="ignore"):
            result = self._numpys(*inputs, **({} if dtype is None else {"dtype": dtype}))
            if isinstance(result, tuple):
                return tuple(ndarray(np.array(each, order="C")) for each in result)
            result = _flushed(np.asarray(result, order="C"))
            if out is None:
                return ndarray(result)
            np.copyto(on_host(out, []), result, casting)
        return out

    def at(self, a, indices, b=None):
        if self._real._scatter_op not in _ATOMIC:
            raise NotImplementedError(f"`{self._real.name}.at` is not supported yet")
        (index, advanced), found = a._index(indices), []
        if advanced and a.dtype.char not in _ATOMIC[self._real._scatter_op]:
            raise TypeError(f"{self._real.name}.at does not support {a.dtype}")
        values = np.asarray(on_host(b, found)).astype(a.dtype)
        machine.launch(a, *found)
        with np.errstate(all="ignore"):
            self._numpys.at(a.host, index, values)

    def __getattr__(self, name):
        offered = {"reduce": "add multiply", "accumulate": "add multiply", "reduceat": "add"}
        if name not in offered:
            raise AttributeError(name)
        if self._real.name.removeprefix("cupy_") not in offered[name].split():
            raise NotImplementedError(f"`{self._real.name}.{name}` is not supported yet")
        return lambda *args, **options: computed(getattr(self._numpys, name), args, options)
