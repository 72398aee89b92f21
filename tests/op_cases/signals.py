import numpy as np
from numpy import fft

from op_cases import Draw, case, positive

for function in (fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft):
    case(
        function.__name__,
        lambda x, f=function: (f(x), f(x, 3, norm="ortho"), f(x, 5, 0, "forward"), f(x, n=8)),
        (2, 4),
        complex=function not in (fft.rfft, fft.ihfft),
    )
for function in (
    *(fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2, fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn),
):
    case(
        function.__name__,
        lambda x, f=function: (f(x), f(x, (2, 3), (2, 0), "ortho"), f(x, (-1, 4), (0, 1))),
        (2, 2, 3),
        complex=not function.__name__.startswith("r"),
    )
for function in (fft.fftshift, fft.ifftshift):
    case(function.__name__, lambda x, f=function: (f(x), f(x, -1), f(x, axes=[0])), (2, 3))

for function in (np.convolve, np.correlate):
    for left, right in [(5, 2), (2, 5), (4, 4), (3, 4), (1, 3)]:
        case(
            f"{function.__name__} {left} {right}",
            lambda a, v, f=function: [f(a, v, mode) for mode in ("full", "same", "valid")],
            (left,),
            (right,),
        )

KNOTS = Draw((4,), -0.05, 0.05, lambda jitter: jitter + np.array([-1, -0.3, 0.4, 1]))
POINTS = Draw((2, 3), -0.05, 0.05, lambda jitter: jitter + np.array([[-2, -0.6, 0], [0.2, 0.7, 3]]))
case("interp", np.interp, POINTS, KNOTS, (4,), complex=False)
case("interp with ends", np.interp, POINTS, KNOTS, (4,), (), (), complex=False)
case(
    "interp with period",
    lambda *xs: np.interp(*xs, period=2.75),
    POINTS,
    KNOTS,
    (4,),
    complex=False,
)
case("interp of complex", lambda fp: np.interp(0.3, [0, 1, 2], fp), (3,))

case("cov", lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0])), (2, 3))
case("cov of two", lambda x, y: np.cov(x, y, ddof=2), (2, 4), (4,))
case(
    "cov with weights",
    lambda x, w: (np.cov(x, fweights=[1, 2, 3], aweights=w), np.cov(x, aweights=w, ddof=0)),
    (2, 3),
    positive(3),
    complex=False,
)
case("corrcoef", lambda x, y: (np.corrcoef(x), np.corrcoef(x, y), np.corrcoef(y)), (2, 4), (4,))

case(
    "polyval", lambda p, x: (np.polyval(p, x), np.polyval([1, 2], x), np.polyval(p, 2)), (3,), (2,)
)
case("polyder", lambda p: (np.polyder(p), np.polyder(p, 2)), (4,))
case("polyint", lambda p, k: (np.polyint(p), np.polyint(p, 2, k), np.polyint(p, 2, 1)), (3,), (2,))
for function in (np.polyadd, np.polysub, np.polymul):
    case(function.__name__, function, (2,), (4,))
case("vander", lambda x: (np.vander(x), np.vander(x, 4, True), np.vander(x, 0)), (3,))
