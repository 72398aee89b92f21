"""A stand-in for a value that `backward` must not read."""

from typing import Any, NoReturn

from workbench.core.errors import GraphError

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor"
_OTHER_USES = (
    "array array_ufunc array_function bool int index float complex round neg pos abs invert "
    "lt le gt ge eq ne call iter len contains getitem setitem"
)


class Withheld:
    """Has the shape and dtype of a value, if that has them. Any other use raises `reason`."""

    def __init__(self, reason: str, like: Any) -> None:
        self._reason = reason
        for name in ("shape", "dtype", "ndim", "size"):
            if hasattr(like, name):
                setattr(self, name, getattr(like, name))

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise GraphError(self._reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # a library that asks what kind of object this is
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return f"<withheld: {self._reason}>"


for _use in (
    *_OTHER_USES.split(),
    *(side + op for op in _ARITHMETIC.split() for side in ("", "r")),
):
    setattr(Withheld, f"__{_use}__", Withheld._refuse)
