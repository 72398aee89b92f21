import numpy as np
from scipy import special

from op_cases import Draw, case, positive

case("sinc", np.sinc, (2, 3))
case("i0", np.i0, (2, 3), complex=False)


def scipy_case(function, *inputs, before=(), complex=False):
    name = f"special.{function.__name__}"
    case(name, lambda *xs: function(*before, *xs), *inputs, complex=complex)


FRACTIONS = Draw((4,), 0.1, 0.9)
for name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr", "expm1"):
    scipy_case(getattr(special, name), (4,), complex=True)
for name in ("expit", "log_expit", "i0", "i1", "i0e", "i1e", "j0", "j1"):
    scipy_case(getattr(special, name), (4,))
for name in ("erfinv", "erfcinv", "ndtri", "logit", "entr", "log1p"):
    scipy_case(getattr(special, name), FRACTIONS)
for name in ("gamma", "gammaln", "loggamma", "digamma", "y0", "y1", "k0", "k1"):
    scipy_case(getattr(special, name), positive(4))
for name in ("xlogy", "xlog1py", "rel_entr", "kl_div", "beta", "betaln"):
    scipy_case(getattr(special, name), positive(2, 1), positive(3))
for name in ("jv", "yv", "iv", "kv", "ive"):
    scipy_case(getattr(special, name), positive(3), before=(1.5,), complex=True)
for name in ("zeta", "gammainc", "gammaincc"):
    scipy_case(getattr(special, name), positive(3), before=(2.5,))
scipy_case(special.betainc, FRACTIONS, before=(2.5, 0.7))
