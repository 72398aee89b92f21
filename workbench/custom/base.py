"""What `Function` and `Operator` have in common."""

from typing import Any, ClassVar

from workbench.custom import recording
from workbench.custom.call import CustomCall


class Custom:
    """Each call runs on a shallow copy of the instance, so that calls share no state."""

    _call_type: ClassVar[type[CustomCall]]
    _ops: ClassVar[dict[bool, recording.CustomOp]]  # by whether backward reads an output
    _rewritten_settings: ClassVar[set[str]]
    _is_harmless: ClassVar[bool] = False  # its backward is a library's, which a view may run

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__dict__.get("__slots__"):
            raise TypeError(
                f"{cls.__name__} cannot have __slots__, because each call keeps its state in a "
                "copy of the instance's __dict__. Use ordinary attributes."
            )
        cls._ops = {reads: recording.CustomOp(cls, reads) for reads in (False, True)}
        cls._rewritten_settings = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return recording.invoke(self, args, kwargs)

    def forward(self, *_args: Any, **_kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method.")

    def backward(self, *_args: Any, **_kwargs: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} needs a backward method to have a gradient. Define one, or "
            "call it on x.detach()."
        )
