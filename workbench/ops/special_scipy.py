"""The ufuncs of `scipy.special`, declared only once the user has imported it."""

import math
import sys
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.op import OPS, Rule, Value
from workbench.core.protocols import LATE_UFUNCS, UFUNCS
from workbench.ops.declare import elementwise

ROOT_PI, ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
UNSUPPORTED = "not supported"


def _declare(ufunc: Any, *derivatives: tuple[Rule, str], scalar: Any = None) -> None:
    """Like `elementwise`, but where NumPy has an op of the same name, that one keeps it."""
    name = ufunc.__name__.lstrip("_")
    numpys = OPS.get(name)
    op = elementwise(ufunc, *derivatives, scalar=scalar)
    if ufunc.nin == 2:
        # The shortcut gives a Python number the array's dtype, which SciPy does not always do.
        UFUNCS[ufunc] = lambda a, b, _depth: op(a, b)
    del OPS[op.name]
    op.name = f"special.{name}" if numpys else name
    OPS.update({each.name: each for each in (numpys, op) if each})


def _constant_only(function: str, argument: str, inputs: int = 2) -> tuple[Rule, str]:
    """The rule for an argument by which SciPy offers no way to differentiate."""

    def refuse() -> None:
        raise UnsupportedError(
            f"workbench cannot differentiate scipy.special.{function} by {argument}. Pass that "
            "argument as a constant, with .detach(), or give it a gradient with wb.Function."
        )

    if inputs == 3:
        return lambda _g, _out, _a, _b, _x: refuse(), UNSUPPORTED
    return lambda _g, _out, _a, _x: refuse(), UNSUPPORTED


def _ratio(x: Value, y: Value) -> Value:
    """x / y, with 0 / 0 = 0: where `x` is 0 these functions do not depend on `y`."""
    return x / (y + ((x == 0) & (y == 0)))


def _declare_error_functions(sp: Any) -> None:
    def bell(x: Value) -> Value:
        return 2 / ROOT_PI * np.exp(-x * x)

    def erfcx_rule(g: Value, out: Value, x: Value) -> Value:
        u = 0.5 / (x * x)  # far to the right the exact formula cancels, and this series is exact
        series = -2 / ROOT_PI * u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))
        return g * np.where(np.real(x) > 40, series, 2 * x * out - 2 / ROOT_PI)

    def log_ndtr_rule(g: Value, out: Value, x: Value) -> Value:
        in_the_tail = 2 / sp.erfcx(-x / math.sqrt(2))
        return g * np.where(np.real(x) < 0, in_the_tail, np.exp(-x * x / 2 - out)) / ROOT_TWO_PI

    _declare(sp.erf, (lambda g, _out, x: g * bell(x), "{g} · 2 · exp(−{x}²) / √π"), scalar="erf")
    _declare(
        sp.erfc, (lambda g, _out, x: -g * bell(x), "−{g} · 2 · exp(−{x}²) / √π"), scalar="erfc"
    )
    _declare(sp.erfcx, (erfcx_rule, "{g} · (2 · {x} · {out} − 2 / √π)"))
    _declare(sp.erfinv, (lambda g, out, _x: g / bell(out), "{g} · √π · exp({out}²) / 2"))
    _declare(sp.erfcinv, (lambda g, out, _x: -g / bell(out), "−{g} · √π · exp({out}²) / 2"))
    _declare(
        sp.ndtr,
        (lambda g, _out, x: g * np.exp(-x * x / 2) / ROOT_TWO_PI, "{g} · exp(−{x}² / 2) / √(2π)"),
        scalar=lambda x: 0.5 * sp.erfc(x * -math.sqrt(0.5)),
    )
    _declare(sp.log_ndtr, (log_ndtr_rule, "{g} · exp(−{x}² / 2 − {out}) / √(2π)"))
    _declare(
        sp.ndtri,
        (
            lambda g, out, _x: g * ROOT_TWO_PI * np.exp(out * out / 2),
            "{g} · √(2π) · exp({out}² / 2)",
        ),
    )


def _declare_logarithms(sp: Any) -> None:
    _declare(
        sp.expit,
        (lambda g, out, x: g * out * sp.expit(-x), "{g} · {out} · (1 − {out})"),
        scalar=lambda x: 1 / (1 + np.exp(-x)),
    )
    _declare(sp.log_expit, (lambda g, _out, x: g * sp.expit(-x), "{g} · expit(−{x})"))
    _declare(sp.logit, (lambda g, _out, x: g / (x * (1 - x)), "{g} / ({x} · (1 − {x}))"))
    _declare(sp.entr, (lambda g, _out, x: -g * (np.log(x) + 1), "−{g} · (ln {x} + 1)"))
    _declare(
        sp.xlogy,
        (lambda g, _out, _x, y: g * sp.xlogy(1.0, y), "{g} · ln {y}"),
        (lambda g, _out, x, y: g * _ratio(x, y), "{g} · {x} / {y}"),
    )
    _declare(
        sp.xlog1py,
        (lambda g, _out, _x, y: g * sp.xlog1py(1.0, y), "{g} · ln(1 + {y})"),
        (lambda g, _out, x, y: g * _ratio(x, 1.0 + y), "{g} · {x} / (1 + {y})"),
    )
    _declare(
        sp.rel_entr,
        (lambda g, _out, x, y: g * (np.log(_ratio(x, y)) + 1), "{g} · (ln({x} / {y}) + 1)"),
        (lambda g, _out, x, y: -g * _ratio(x, y), "−{g} · {x} / {y}"),
    )
    _declare(
        sp.kl_div,
        (lambda g, _out, x, y: g * np.log(_ratio(x, y)), "{g} · ln({x} / {y})"),
        (lambda g, _out, x, y: g * (1 - _ratio(x, y)), "{g} · (1 − {x} / {y})"),
    )
    _declare(sp.expm1, (lambda g, _out, x: g * np.exp(x), "{g} · exp {x}"))
    _declare(sp.log1p, (lambda g, _out, x: g / (1 + x), "{g} / (1 + {x})"))


def _declare_gamma_functions(sp: Any) -> None:
    def gamma_density(a: Value, x: Value) -> Value:
        return np.exp(sp.xlogy(a - 1.0, x) - x - sp.gammaln(a * 1.0))

    def beta_density(a: Value, b: Value, x: Value) -> Value:
        return np.exp(sp.xlogy(a - 1.0, x) + sp.xlog1py(b - 1.0, -x) - sp.betaln(a * 1.0, b * 1.0))

    def log_beta_slope(mine: Value, other: Value) -> Value:
        return sp.psi(mine) - sp.psi(mine + other)

    _declare(sp.gamma, (lambda g, out, x: g * out * sp.psi(x), "{g} · {out} · ψ({x})"))
    for logarithm in (sp.gammaln, sp.loggamma):
        _declare(logarithm, (lambda g, _out, x: g * sp.psi(x), "{g} · ψ({x})"))
    _declare(sp.psi, (lambda g, _out, x: g * sp._zeta(2.0, x), "{g} · ζ(2, {x})"))
    _declare(
        sp._zeta,
        _constant_only("zeta", "its exponent"),
        (lambda g, _out, a, x: -g * a * sp._zeta(a + 1.0, x), "−{g} · {a} · ζ({a} + 1, {x})"),
    )
    _declare(
        sp.beta,
        (
            lambda g, out, a, b: g * out * log_beta_slope(a, b),
            "{g} · {out} · (ψ({a}) − ψ({a} + {b}))",
        ),
        (
            lambda g, out, a, b: g * out * log_beta_slope(b, a),
            "{g} · {out} · (ψ({b}) − ψ({a} + {b}))",
        ),
    )
    _declare(
        sp.betaln,
        (lambda g, _out, a, b: g * log_beta_slope(a, b), "{g} · (ψ({a}) − ψ({a} + {b}))"),
        (lambda g, _out, a, b: g * log_beta_slope(b, a), "{g} · (ψ({b}) − ψ({a} + {b}))"),
    )
    density = "{g} · {x}^({a} − 1) · exp(−{x}) / Γ({a})"
    _declare(
        sp.gammainc,
        _constant_only("gammainc", "a"),
        (lambda g, _out, a, x: g * gamma_density(a, x), density),
    )
    _declare(
        sp.gammaincc,
        _constant_only("gammaincc", "a"),
        (lambda g, _out, a, x: -g * gamma_density(a, x), f"−{density}"),
    )
    _declare(
        sp.betainc,
        _constant_only("betainc", "a", inputs=3),
        _constant_only("betainc", "b", inputs=3),
        (
            lambda g, _out, a, b, x: g * beta_density(a, b, x),
            "{g} · {x}^({a} − 1) · (1 − {x})^({b} − 1) / B({a}, {b})",
        ),
    )


def _declare_bessel_family(general: Any, below: int, above: int, *fixed_orders: Any) -> None:
    """The slope of order v is half the sum of orders v ∓ 1, with the signs `below` and `above`."""
    name = general.__name__

    def slope(v: Value, x: Value) -> Value:
        return (below * general(v - 1.0, x) + above * general(v + 1.0, x)) / 2

    def formula(lower: str, higher: str) -> str:
        first, second = "−" * (below < 0), "−" if above < 0 else "+"
        return f"{{g}} · ({first}{name}({lower}, {{x}}) {second} {name}({higher}, {{x}})) / 2"

    _declare(
        general,
        _constant_only(name, "its order"),
        (lambda g, _out, a, x: g * slope(a, x), formula("{a} − 1", "{a} + 1")),
    )
    zeroth, first = fixed_orders
    _declare(
        zeroth,
        (
            lambda g, _out, x: above * g * first(x),
            f"{'−' * (above < 0)}{{g}} · {first.__name__}({{x}})",
        ),
    )
    _declare(first, (lambda g, _out, x: g * slope(1, x), formula("0", "2")))


def _declare_scaled_bessel(sp: Any) -> None:
    def ive_rule(g: Value, out: Value, v: Value, x: Value) -> Value:
        slope = (sp.ive(v - 1.0, x) + sp.ive(v + 1.0, x)) / 2
        return g * slope - np.sign(np.real(x)) * np.real(g * out)

    _declare(
        sp.ive,
        _constant_only("ive", "its order"),
        (ive_rule, "{g} · ((ive({a} − 1, {x}) + ive({a} + 1, {x})) / 2 − sign {x} · {out})"),
    )
    _declare(
        sp.i0e,
        (
            lambda g, out, x: g * (sp.i1e(x) - np.sign(x) * out),
            "{g} · (i1e({x}) − sign {x} · {out})",
        ),
    )
    _declare(
        sp.i1e,
        (
            lambda g, out, x: ive_rule(g, out, 1, x),
            "{g} · ((ive(0, {x}) + ive(2, {x})) / 2 − sign {x} · {out})",
        ),
    )


def _declare_once_imported() -> None:
    sp: Any = sys.modules.get("scipy.special._ufuncs")
    if sp is None or sp.i1e in UFUNCS:  # the last to be declared
        return
    _declare_error_functions(sp)
    _declare_logarithms(sp)
    _declare_gamma_functions(sp)
    _declare_bessel_family(sp.jv, 1, -1, sp.j0, sp.j1)
    _declare_bessel_family(sp.yv, 1, -1, sp.y0, sp.y1)
    _declare_bessel_family(sp.iv, 1, 1, sp.i0, sp.i1)
    _declare_bessel_family(sp.kv, -1, -1, sp.k0, sp.k1)
    _declare_scaled_bessel(sp)


LATE_UFUNCS.append(_declare_once_imported)
