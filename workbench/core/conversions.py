"""Who is asking for a plain NumPy array, which decides what to answer."""

from types import FrameType

from workbench.core.sites import is_installed, user_frame

_ON_PURPOSE = "To leave the graph on purpose, use x.numpy() or x.detach()."
_FOR_SCIPY = (
    "Of SciPy, only `sparse @ x` and scipy.special's ufuncs keep it. Use np.linalg.solve for "
    "cho_solve and solve_triangular, wb.nn for softmax and logsumexp, broadcasting for cdist, or "
    "give the routine a gradient with wb.Function."
)
_FOR_LIBRARIES = "Write that step in NumPy, or give it a gradient with wb.Function."
_FOR_THE_DROP_IN = (
    "Even with `from workbench import numpy as np`, an array made before the recording is plain: "
    "make it inside or with wb.array(...), and write `a @ x` for a.dot(x). Otherwise this function "
    "is not supported: see docs/functions.md."
)
_FOR_NUMPY = (
    "To keep it, use `from workbench import numpy as np`, whose arrays and lists can hold tracked "
    "values; or use wb.array(...) for np.array(...) and for buffers, and `a @ x` for a.dot(x)."
)


def is_sparse_product(frame: FrameType | None) -> bool:
    """Whether `frame` is SciPy trying out the right operand of `matrix @ x`.

    The `*` of its older matrix classes gets to the same place, but must not be handed back to us,
    for our `*` is elementwise.
    """
    return (
        frame is not None
        and frame.f_code.co_name == "_matmul_dispatch"
        and frame.f_globals["__name__"].startswith("scipy.sparse.")
        and frame.f_back is not None
        and frame.f_back.f_code.co_name == "__matmul__"
        and frame.f_locals["self"].ndim == 2
    )


def attempt_and_way_out(frame: FrameType) -> tuple[str, str]:
    """The two halves of the error for a conversion of a tracked array in `frame`."""
    attempt, asker = "Converting to a plain NumPy array", user_frame(frame)
    if is_installed(asker):
        package = asker.f_globals.get("__name__", "a library").partition(".")[0]
        attempt += f", as {package} does here,"
        way_out = _FOR_SCIPY if package == "scipy" else _FOR_LIBRARIES
    elif getattr(asker.f_globals.get("np"), "__name__", None) == "workbench.numpy":
        way_out = _FOR_THE_DROP_IN
    else:
        way_out = _FOR_NUMPY
    return attempt, f"{way_out} {_ON_PURPOSE}"
