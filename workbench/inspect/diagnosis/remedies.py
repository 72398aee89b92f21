"""What to do about a NaN or infinity, by the op that made it."""

from workbench.inspect.diagnosis.blame import Reason

_LOG = (
    "Keep the argument above zero, as in `np.log(p + 1e-12)`. For probabilities, use "
    "`wb.nn.log_softmax` or `wb.nn.cross_entropy` on the logits."
)
_EXP = (
    "Subtract the largest argument first, or use `wb.nn.softmax`, `wb.nn.logsumexp`, "
    "`wb.nn.sigmoid` or `np.logaddexp`, which do not overflow."
)
_ROOT = "Keep the argument above zero, as in `np.sqrt(x + 1e-12)`: at zero the slope is infinite."
_SPREAD = (
    "Where all entries are equal, or there are too few, the spread is zero or undefined. Use "
    "`np.sqrt(np.var(x) + 1e-8)`, and check the size of the axis."
)
_SOLVE = "The matrix is singular or nearly so. Add a small multiple of the identity."
_OVERFLOW = (
    "The numbers have outgrown their dtype. Scale down the inputs, the initial weights, the "
    "learning rate or the time step, or use float64."
)

_BY_OPS = {
    "log log2 log10 log1p xlogy": _LOG,
    "exp exp2 expm1 sinh cosh": _EXP,
    "sqrt cbrt": _ROOT,
    "divide reciprocal remainder fmod floor_divide": (
        "Keep the divisor away from zero, as in `x / (d + 1e-12)`, or leave those entries out "
        "with `np.where`."
    ),
    "power float_power": (
        "A negative base needs a whole exponent, and a zero base one of at least 1. Keep the base "
        "positive, as in `(np.abs(x) + 1e-12) ** p`, and small enough not to overflow."
    ),
    "arcsin arccos arctanh": (
        "Keep the argument strictly between -1 and 1, as in `np.clip(x, -1 + 1e-7, 1 - 1e-7)`."
    ),
    "arccosh": "Keep the argument above 1, as in `np.maximum(x, 1 + 1e-7)`.",
    "arctan2 hypot angle": "Keep the point away from the origin, where there is no slope.",
    "std var nanstd nanvar corrcoef cov": _SPREAD,
    "mean average nanmean": "Check that the selection is not empty, nor its weights all zero.",
    "inv solve pinv lstsq cholesky det slogdet qr": _SOLVE,
    "eig eigh svd": (
        "Vectors have no derivative where two eigenvalues or singular values are equal. Use the "
        "values alone, or perturb the matrix a little."
    ),
    "add subtract multiply square matmul dot einsum sum prod cumsum cumprod astype setitem": (
        _OVERFLOW
    ),
}
_BY_OP = {op: remedy for ops, remedy in _BY_OPS.items() for op in ops.split()}

_BY_REASON: dict[Reason, str] = {
    "variable": (
        "Check how it was made or loaded. If an update spoiled it, lower the learning rate, and "
        "diagnose the step before."
    ),
    "constant": (
        "Clean the data before it is used, with `np.isfinite` or `np.nan_to_num`. If this is a "
        "mask, leave each row an entry, or use `wb.nn.softmax` or a large finite number."
    ),
    "released": "Record fewer steps on one tape, or raise the limit with `wb.set_memory_limit`.",
    "custom": "Check its `backward` at these inputs, for instance with `wb.gradcheck`.",
    "sum": "Scale down the loss, as with a mean in place of a sum, or use a wider dtype.",
    "seed": "Check the head gradient that was passed to `backward`.",
}


def remedy_for(op: str, reason: Reason) -> str:
    general = "Keep its inputs inside the range where it is finite and has a slope."
    return _BY_REASON.get(reason) or _BY_OP.get(op.rpartition(".")[2], general)
