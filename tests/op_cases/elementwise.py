import numpy as np

from op_cases import Draw, case, positive, unit

for ufunc in (
    *(np.negative, np.positive, np.square, np.exp, np.exp2, np.expm1, np.sin, np.cos, np.sinh),
    *(np.cosh, np.conjugate, np.absolute, np.sign, np.rint),
):
    case(ufunc.__name__, ufunc, (2, 3))
for ufunc in (np.tan, np.tanh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh):
    case(ufunc.__name__, ufunc, unit(2, 3))
for ufunc in (np.reciprocal, np.sqrt, np.log, np.log2, np.log10, np.log1p):
    case(ufunc.__name__, ufunc, positive(2, 3))
for ufunc in (np.cbrt, np.fabs, np.floor, np.ceil, np.trunc):
    case(ufunc.__name__, ufunc, (2, 3), complex=False)
for ufunc in (np.deg2rad, np.radians, np.rad2deg, np.degrees):
    case(ufunc.__name__, ufunc, (2, 3), complex=False)
case("arccosh", np.arccosh, Draw((2, 3), 1.2, 3))
case("arccosh left of the cut", lambda x: np.arccosh(x + 0.5j), (4,), half=False)

for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.power, np.float_power):
    case(ufunc.__name__, ufunc, positive(2, 1, 3), positive(2, 1))
    case(f"{ufunc.__name__} of 0-d", ufunc, positive(), positive())
    case(f"{ufunc.__name__} of empty", ufunc, (0, 2), positive(2))
    case(f"{ufunc.__name__} with numbers", lambda x, f=ufunc: f(2, x) + f(x, 1.5), positive(3))
    case(
        f"{ufunc.__name__} with int8",
        lambda x, f=ufunc: (f(np.int8([3, 2]), x), f(x, np.uint8([0, 2]) + (f is np.divide))),
        positive(2),
    )
for ufunc in (
    *(np.logaddexp, np.logaddexp2, np.arctan2, np.hypot, np.remainder, np.fmod, np.floor_divide),
    *(np.copysign, np.heaviside, np.maximum, np.minimum, np.fmax, np.fmin),
):
    case(ufunc.__name__, ufunc, (2, 3), Draw((3,), -1, 2), complex=False)
    case(
        f"{ufunc.__name__} with numbers",
        lambda x, f=ufunc: (f(0.7, x), f(x, 0.7)),
        (4,),
        complex=False,
    )

case("operators", lambda x, y: (x + y, x - y, x * y, x / y, -x, +x, abs(x)), (3,), positive(3))
case("reflected operators", lambda x: (1 + x, 1 - x, 2 * x, 2 / x, 2**x), positive(3))
case("integer powers", lambda x: [x**n for n in (-1, 0, 1, 2, 3, 4)], positive(3))
case("negative base", lambda x: x ** np.array([2, 3, 0, 1]), Draw((4,), -2, -1))
case("square root by power", lambda x: x**0.5, positive(3))
case("divmod operators", lambda x: (x // 0.4, x % 0.4, *divmod(x, 0.4)), (3,), complex=False)
case("list operand", lambda x: x * [1, 2, 3] + [x[2], 1.0, x[0]], (3,))
case("dtype option", lambda x: np.multiply(x, x, dtype=np.complex128), (3,))
case("outer method", np.subtract.outer, (2,), (3, 2))
case(
    "out and where",
    lambda x, y: np.divide(x, y, out=np.zeros_like(x), where=np.array([True, False, True])),
    (3,),
    positive(3),
)

case("parts", lambda z: (np.real(z), np.imag(z), z.real, z.imag, z.conj()), (3,))
case("angle", lambda z: (np.angle(z), np.angle(z, deg=True)), (3,))
case("real to complex", lambda x: np.exp(1j * x) * x, (3,), half=False)
case("real_if_close", lambda z: np.real_if_close(z * np.conj(z)), (3,))

case("where", lambda x, y: np.where(x > 0, x, y), (2, 3), (3,), complex=False)
case("where with numbers", lambda x: np.where([1, 0, 1], x, 0.5), (2, 3))
case("where of one argument", lambda x: x[np.where(x > 0)], (2, 3), complex=False)
case("clip", lambda x: (np.clip(x, -0.5, 0.6), x.clip(max=0.1)), (2, 3), complex=False)
case("clip by arrays", np.clip, (5,), Draw((5,), -1, -0.1), Draw((), 0.3, 1), complex=False)

for ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    case(ufunc.__name__, lambda x, y, f=ufunc: (f(x, y), x * f(x, y)), (3,), (3,), complex=False)
for ufunc in (np.logical_and, np.logical_or, np.logical_xor):
    case(ufunc.__name__, lambda x, f=ufunc: x * f(x, x > 0), (4,), complex=False)
for ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift):
    case(ufunc.__name__, lambda x, f=ufunc: x * f((x * 3).astype(int), 1), positive(4))
for ufunc in (np.logical_not, np.isnan, np.isinf, np.isfinite, np.signbit):
    case(ufunc.__name__, lambda x, f=ufunc: (f(x), x * np.invert(f(x))), (4,), complex=False)
case("likes", lambda x: (x + np.zeros_like(x), x * np.ones_like(x, shape=(2, 1))), (3,))
case("empty_like", lambda x: x * np.ndim(np.empty_like(x)) * np.shape(x)[0], (3,))
