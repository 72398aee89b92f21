"""What a recording needs to know of each Torch function. It is worked out at the first call."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from workbench.core.op import OPS, Kind, Op
from workbench.core.shadows import BRANCH, DETACH, EXITS
from workbench_torch.aten import is_pointwise, tags_of
from workbench_torch.recording.ops import TorchOp
from workbench_torch.writes import may_write

# These read no entries, so that they need not be looked at.
_QUERIES = """
    size dim ndimension numel nelement stride storage_offset element_size data_ptr get_device
    is_contiguous is_floating_point is_complex is_conj is_neg is_inference untyped_storage
    retain_grad requires_grad_ len hash repr format reduce_ex deepcopy
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like
    new_empty new_zeros new_ones new_full
"""
_PROPERTIES_THAT_COMPUTE = ("T", "mT", "H", "mH", "real", "imag", "data")
_EXITS = {"bool": BRANCH, "is_nonzero": BRANCH}
_EXITS |= dict.fromkeys(("int", "index"), EXITS["int"])
_EXITS |= dict.fromkeys(("item", "float", "complex", "tolist"), EXITS["item"])
_EXITS |= dict.fromkeys(("numpy", "array", "dlpack"), EXITS["numpy"])
_EXITS |= dict.fromkeys(("equal", "allclose", "contains"), EXITS["call"])
_CASTS = ("bool", "int", "float")  # as methods, and not as `__bool__`, they give tensors

_MOVEMENTS = """
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze transpose permute movedim
    t T mT expand expand_as repeat contiguous clone cat concat stack getitem setitem select narrow
    split chunk unbind flip roll gather index_select
"""
_NUMPY_NAMES = {
    "mul": "multiply", "sub": "subtract", "div": "divide", "true_divide": "divide",
    "neg": "negative", "abs": "absolute", "pow": "power", "clamp": "clip",
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atanh": "arctanh", "acosh": "arccosh",
    "atan2": "arctan2", "rsqrt": "sqrt", "rdiv": "reciprocal", "linalg_inv": "inv",
    "linalg_solve": "solve", "linalg_eigh": "eigh", "linalg_svd": "svd",
    # Diagnosis would read the operands of these as it does those of NumPy's.
    "getitem": "index", "setitem": "index_put", "where": "select",
}  # fmt: skip
# Torch's rules for these are those that workbench shows for NumPy's.
_SAME_RULES = """
    add sub mul div neg pow exp log log1p expm1 sqrt square reciprocal sin cos tan sinh cosh tanh
    asin acos atan sigmoid relu matmul
"""
_FORMULAS = {
    "linear": ("{g} @ {x1}", "{g}ᵀ @ {x0}, over the whole batch", "{g}, summed over the batch")
}
_OPERATORS = "add sub mul div truediv pow matmul"


class Function:
    """`plain_op` is for a call with nothing but operands, and `op` for any other."""

    __slots__ = (
        "arity",
        "exit",
        "exposes_memory",
        "is_autograd",
        "is_query",
        "may_draw",
        "may_write",
        "op",
        "plain_op",
        "takes_numbers",
    )

    def __init__(self, function: Callable[..., Any]) -> None:
        written = getattr(function, "__name__", type(function).__name__)
        name = written.removeprefix("__").removesuffix("__")
        self.is_query = name in _QUERIES.split()
        self.is_autograd = written in ("backward", "grad", "register_hook")
        self.exit: Op | None = None if written in _CASTS else _EXITS.get(name)
        if name in ("get", "set"):
            owner = getattr(function.__self__, "__name__", "")  # type: ignore[attr-defined]
            self.is_query = owner not in _PROPERTIES_THAT_COMPUTE
            self.exit, name = EXITS["write"] if name == "set" else None, owner
        elif written.startswith("__i") and name[1:] in _OPERATORS.split():
            name = f"{name[1:]}_"
        if name in ("detach", "data") and self.exit is None:
            self.exit = DETACH

        self.exposes_memory = name in ("data", "numpy", "array", "dlpack", "set_")

        plain = name.removesuffix("_").replace("truediv", "div")
        kind = Kind.MOVEMENT if plain in _MOVEMENTS.split() else Kind.OTHER
        kind = Kind.ELEMENTWISE if is_pointwise(plain) and kind is Kind.OTHER else kind
        numpy_name = _NUMPY_NAMES.get(plain, plain)
        like = OPS.get(numpy_name) if plain in _SAME_RULES.split() else None
        self.op = TorchOp(name, kind, numpy_name, formulas=_FORMULAS.get(name, ()))
        self.plain_op = TorchOp(name, kind, numpy_name, like)
        # ATen says which of its ops draw. Of a function in Python nothing is known.
        tags = tags_of(plain) if not inspect.isfunction(function) else set()
        self.may_draw = not tags or torch.Tag.nondeterministic_seeded in tags | tags_of(name)
        self.may_write = not isinstance(function, type) and may_write(function)
        self.arity = len(like.rules) if like else -1
        self.takes_numbers = self.arity == 2 or plain in ("rsub", "rdiv", "rpow")


function_of = lru_cache(maxsize=4096)(Function)


@lru_cache(maxsize=256)
def custom_function(cls: type) -> Function:
    """Its backward is the user's code, which no view runs unasked."""
    function = Function(type("custom", (), {}))
    function.op = TorchOp(cls.__name__, is_impure=True)
    return function
