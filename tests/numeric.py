"""Expected derivatives from finite differences of plain NumPy code."""

import numpy as np

import workbench as wb


def results_of(value):
    if isinstance(value, tuple | list):
        return [each for item in value for each in results_of(item)]
    return [value]


def plain(value):
    return value.numpy() if isinstance(value, wb.Array) else np.asarray(value)


def scalar_loss(function):
    """A real scalar that depends on every float result of `function`, and is never linear."""

    def loss(*inputs):
        rng = np.random.default_rng(0)
        total = 0.0
        for result in results_of(function(*inputs)):
            if result.dtype.kind in "fc":
                weights = rng.uniform(0.5, 1.5, result.shape)
                if result.dtype.kind == "c":
                    weights = weights * np.exp(1j * rng.uniform(0, 6, result.shape))
                projected = np.real(result * weights)
                total = total + np.sum(projected + 0.1 * projected * projected)
        return total

    return loss


def slope(function, inputs, directions, step=1e-4):
    """The derivative of `function` along `directions`, from a five-point stencil."""

    def at(distance):
        moved = [np.array(x + distance * d) for x, d in zip(inputs, directions, strict=True)]
        return np.asarray(function(*moved))

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def numeric_gradients(loss, inputs, step=1e-4):
    """For complex inputs, the slope along the real axis plus i times that along the imaginary."""
    gradients = []
    for position, x in enumerate(inputs):
        gradient = np.zeros_like(x)
        for entry in np.ndindex(x.shape):
            for axis in (1, 1j) if x.dtype.kind == "c" else (1,):
                directions = [np.zeros_like(each) for each in inputs]
                directions[position][entry] = axis
                gradient[entry] += axis * slope(loss, inputs, directions, step)
        gradients.append(gradient)
    return gradients
