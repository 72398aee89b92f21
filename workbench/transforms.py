"""Function transforms: `grad` and its relatives.

They nest, because rules are recorded like any other code whenever an outer recording is on.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core import devices, trees
from workbench.core.array import Array
from workbench.core.backward import backward
from workbench.core.creation import variable
from workbench.core.dispatch import as_array, dtype_kind
from workbench.core.errors import ShapeError
from workbench.core.linearize import Argnums, Linearized
from workbench.core.op import Value
from workbench.core.tape import Tape

Function = Callable[..., Any]


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `f`'s real scalar value and its gradient for arguments `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `((value, aux), gradient)`.
    """

    @functools.wraps(f)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = Linearized(f, args, kwargs, argnums, has_aux)
        value = call.value
        if not isinstance(value, Array) or value.size != 1 or value.dtype.kind == "c":
            found = f"{value.dtype} of shape {value.shape}" if isinstance(value, Array) else None
            raise NotScalarError(
                f"grad needs a function that returns a real scalar, but this one returned "
                f"{found or type(value).__name__}. Sum it to one real number, use wb.jacobian, or "
                "pass has_aux=True if it returns (value, extras)."
            )
        gradient = call.like_arguments(call.pull({0: None}, last=True))
        return call.export(((value, call.aux) if has_aux else value, gradient))

    return value_and_gradient


class NotScalarError(ShapeError, TypeError):
    """A gradient was asked of a function that does not return one real number."""


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `f`, or `(gradient, aux)` with `has_aux`."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f)
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return gradient_of


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns every first derivative of `f`.

    For each output and argument there is an array of shape `output.shape + argument.shape`,
    nested as the outputs are and, inside that, as the arguments are.
    """

    @functools.wraps(f)
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        call = Linearized(f, args, kwargs, argnums, has_aux)
        blocks = [call.like_arguments(_blocks(call, at)) for at in range(len(call.outputs))]
        result = trees.rebuild(call.value, blocks)
        return call.export((result, call.aux) if has_aux else result)

    return jacobian_of


def _blocks(call: Linearized, position: int) -> list[Value]:
    """The derivatives of one output, a backward pass for each of its entries."""
    output = call.outputs[position]

    def row(entry: tuple[int, ...]) -> list[Value]:
        unit = devices.full(output._value, output.shape, 0, output.dtype)
        unit[entry] = 1
        of_real_part = call.pull({position: unit}, only=entry)
        if output.dtype.kind != "c":
            return of_real_part
        of_imaginary_part = call.pull({position: 1j * unit}, only=entry)
        # For a complex input this is d/dz, which is the derivative wherever there is one.
        return [
            (np.conj(re) + 1j * np.conj(im)) / 2 if re.dtype.kind == "c" else re + 1j * im
            for re, im in zip(of_real_part, of_imaginary_part, strict=True)
        ]

    rows = [row(entry) for entry in np.ndindex(output.shape)]
    return [
        np.stack([each[at] for each in rows]).reshape(output.shape + x.shape)
        if rows
        else Array.wrap(devices.full(x._value, output.shape + x.shape, 0, x.dtype))
        for at, x in enumerate(call.inputs)
    ]


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns every second derivative of `f`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def vjp(f: Function, *args: Any) -> tuple[Any, Function]:
    """`f(*args)`, and a function from a gradient of that value to one gradient per argument."""
    call = Linearized(f, args, {}, range(len(args)), has_aux=False)

    def pullback(head: Any = None) -> Any:
        heads = [None] * len(call.outputs) if head is None else _matching(call.value, head, "head")
        found = call.like_arguments(call.pull(dict(enumerate(heads))))
        return call.export(found, also_given=heads)

    return call.export(call.value), pullback


def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*args)`, and how fast it changes as the arguments move along `tangents`."""
    if not isinstance(args, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes its arguments and tangents as tuples: jvp(f, (x,), (v,)).")
    call = Linearized(f, args, {}, range(len(args)), has_aux=False)
    directions = _matching(call.arguments, tuple(tangents), "tangent")

    # Backward is linear in its head gradient, and differentiating it by that transposes it back.
    def backward_pass(heads: list[Array]) -> list[Array]:
        return call.pull(dict(enumerate(heads)))

    ones = [Array.wrap(np.ones_like(output._value)) for output in call.outputs]
    transposed = Linearized(backward_pass, [ones], {}, 0, has_aux=False, nested=call.nested)
    tangent = trees.rebuild(call.value, transposed.pull(dict(enumerate(directions))))
    return call.export(call.value), call.export(tangent, also_given=directions)


def hvp(f: Function) -> Function:
    """A function of `(x, v, *args)` that returns the Hessian of `f` at `x`, times `v`."""

    @functools.wraps(f)
    def hessian_times(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        call = Linearized(grad(f), (x, *args), kwargs, 0, has_aux=False)
        directions = _matching(call.value, v, "vector")
        product = call.like_arguments(call.pull(dict(enumerate(directions)), last=True))
        return call.export(product, also_given=directions)

    return hessian_times


def _matching(tree: Any, other: Any, role: str) -> list[Value]:
    """The part of `other` that goes with each leaf of `tree`."""

    def part(path: trees.Path, leaf: Array) -> list[Value]:
        mine, theirs = tree, other
        for key in path:
            is_sequence = isinstance(theirs, tuple | list) and not isinstance(mine, dict)
            if not (is_sequence or isinstance(theirs, dict)) or len(theirs) != len(mine):
                raise ShapeError(f"The {role} must be nested like the value that it goes with.")
            key = mine._fields.index(key) if hasattr(mine, "_fields") else key
            mine, theirs = mine[key], theirs[key]
        theirs = as_array(theirs)
        if theirs.shape != leaf.shape:
            raise ShapeError(f"The {role} has shape {theirs.shape}, but must have {leaf.shape}.")
        return [theirs]

    return trees.leaves(trees.map_with_path(part, tree))


def trace(f: Function, *args: Any, **kwargs: Any) -> Tape:
    """Record `f(*args)`, run backward from its result, and return the tape.

    Float arguments become variables named after `f`'s parameters. So do integers, if no argument
    is a float.
    """
    parameters = inspect.signature(f).parameters.values() if inspect.isfunction(f) else ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"arg{position}" for position in range(len(names), len(args))]
    kinds = "fc" if any(dtype_kind(leaf) in "fc" for leaf in trees.leaves(args)) else "iu"

    def as_variable(path: trees.Path, leaf: Any) -> Any:
        if dtype_kind(leaf) not in kinds or (isinstance(leaf, Array) and leaf._variable):
            return leaf
        return variable(leaf, name=trees.path_name((names[path[0]], *path[1:])))

    variables = trees.map_with_path(as_variable, args)
    with Tape(train_mode=True) as tape:
        result = f(*variables, **kwargs)
    tracked = [each for each in trees.leaves(result) if getattr(each, "_node", None) is not None]
    backward(tracked or result)
    return tape
