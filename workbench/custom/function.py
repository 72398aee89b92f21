"""`wb.Function`: an op written as a `forward` that returns arrays and a `backward` that does."""

import inspect
from typing import Any

from workbench.core.errors import ShapeError
from workbench.core.op import Value
from workbench.custom.attributes import Present
from workbench.custom.base import Custom
from workbench.custom.call import Arguments, CustomCall
from workbench.custom.checks import mismatch, wrong_count

_SEQUENCES = (tuple, list)


class FunctionCall(CustomCall):
    kind = "Function"

    @staticmethod
    def arrange(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if not kwargs:
            return args, kwargs, 0
        try:
            bound = inspect.signature(instance.forward).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(instance).__name__}.forward: {error}") from None
        bound.apply_defaults()  # so that an array given by name has a position
        return bound.args, bound.kwargs, 0

    def parameter_names(self) -> list[str]:
        """A name for each positional argument, including those that were left at defaults."""
        names: list[str] = []
        for each in inspect.signature(self.instance_with({}).forward).parameters.values():
            if each.kind is each.VAR_POSITIONAL:
                names += [f"{each.name}[{at}]" for at in range(len(self.others) - len(names))]
            elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                names.append(each.name)
        return names

    def input_names(self) -> list[str]:
        names = self.parameter_names()
        return [names[position] for position in self.positions]

    def output_names(self) -> list[str]:
        return [f"output[{at}]" for at in range(self.output_count)] if self.several else ["output"]

    def forward(self, own: Any, args: list[Any]) -> list[Any]:
        returned = own.forward(*args, **self.options) if self.options else own.forward(*args)
        if not isinstance(returned, _SEQUENCES):
            return [returned]
        if not returned:
            raise ShapeError(mismatch(f"{self.name}.forward", "number of outputs", "at least 1", 0))
        self.several, self.output_count = True, len(returned)
        return [*returned]

    def backward(self, own: Any, gradients: list[Value], _present: Present) -> list[Any]:
        returned = own.backward(*gradients)
        found = [*returned] if isinstance(returned, _SEQUENCES) else [returned]
        count = len(found)
        if count == len(self.positions):  # arguments that are not arrays need no None
            return found
        if count == len(self.others) or self.positions[-1] < count <= len(self.parameter_names()):
            return list(map(found.__getitem__, self.positions))
        names = self.parameter_names()[: len(self.others)]
        raise wrong_count(f"{self.name}.backward", "gradients, each an array or None", names, count)


class Function(Custom):
    """An op with a gradient of your own. Subclass it, and call an instance like a function.

        class Softplus(wb.Function):
            def forward(self, x):
                self.save_for_backward(x)
                return np.logaddexp(0, x)

            def backward(self, dy):
                (x,) = self.saved_tensors
                return dy / (1 + np.exp(-x))

    `forward` gets read-only NumPy or CuPy arrays, and other arguments as they are. It may use any
    library, and returns an array or a tuple of them. `backward` gets a gradient for each output,
    and returns one, or None, for each input. What a call sets on `self` is that call's alone.
    """

    _call_type = FunctionCall

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *values: Any) -> None:
        """Keep values for this call's `backward`, which finds them in `self.saved_tensors`."""
        self.__dict__["saved_tensors"] = values
