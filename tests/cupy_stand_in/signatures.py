"""What the installed CuPy says of its own functions."""

import ast
import functools
import inspect
import re


@functools.cache
def signature_of(function):
    """From the function itself or, for compiled ones, from the first line of its docstring."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        listed = re.match(r"[\w.]+\((.*)\)( -> .*)?$", function.__doc__.strip().split("\n")[0])[1]
    untyped = re.sub(r"(^|, )(?:\w+ )+(?=\w)", r"\1", listed)  # as in "int axis=-1"
    return inspect.signature(
        eval(compile(ast.parse(f"lambda {untyped}: 0", mode="eval"), "", "eval"))
    )


@functools.cache
def may_wait(function):
    """CuPy's authors mark each wait for the device, in a comment or a docstring."""
    try:
        return "synchroniz" in inspect.getsource(function)
    except (TypeError, OSError):
        return False


def as_numpy_takes_them(function, args, kwargs):
    """Check a call against CuPy's signature. Options come back by name, as its order differs."""
    signature = signature_of(function)
    required, options = [], {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            options |= value
        elif parameter.default is parameter.empty:
            required.append(value)
        elif value is not parameter.default:
            options[name] = value
    return required, options
