"""A loop's charts as Matplotlib figures. Each draws on `axes`, or else on a figure of its own."""

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.inspect.loops import Loop, Weight
from workbench.inspect.norms import norms_of
from workbench.inspect.positions import Position

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def _panels(rows: int, columns: int) -> Any:
    from matplotlib import pyplot

    size = (5.5 * columns, 3.3 * rows)
    figure, axes = pyplot.subplots(rows, columns, figsize=size, layout="constrained")
    pyplot.close(figure)  # or a notebook would show it twice
    return axes


def _finish(axes: "Axes", title: str, x_label: str, y_label: str) -> "Figure":
    axes.set_title(title, loc="left", fontsize="medium")
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize="small")
    return axes.figure  # type: ignore[return-value]


def _label(node: Any) -> str:
    """Matplotlib reads dollars as mathematics, and hides a label that starts with `_`."""
    text = str(node.name or node.op).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _log_line(axes: "Axes", norms: Any, first: int = 0, **style: Any) -> None:
    """Zeros have no place on a log scale, and leave gaps."""
    shown = np.where(np.isfinite(norms) & (norms > 0), norms, np.nan)
    axes.plot(first + np.arange(len(shown)), shown, **{"marker": "." * (len(shown) <= 60), **style})
    if not np.isnan(shown).all():
        axes.set_yscale("log")


def _positions(loop: Loop, name: str | None) -> list[Position]:
    return (loop.states or loop.body[-1:]) if name is None else [loop[name]]


def gradient_norms(loop: Loop, name: str | None = None, axes: "Axes | None" = None) -> "Figure":
    """The norm of a node's gradient by iteration; by default, of each carried state."""
    axes = axes or _panels(1, 1)
    for position, colour in zip(_positions(loop, name), _COLOURS, strict=False):
        _log_line(axes, position.grad_norms(), color=colour, label=_label(position.node))
    return _finish(axes, "Gradient by iteration", "iteration", "norm of the gradient")


def heat_map(
    loop: Loop, name: str | None = None, of: str = "value", axes: "Axes | None" = None
) -> "Figure":
    """The "value" or "grad" of each unit of a node by iteration."""
    axes = axes or _panels(1, 1)
    position = _positions(loop, name)[0]
    table = position.unit_map(of)
    reach = np.abs(table[np.isfinite(table)]).max(initial=0) or 1
    if table.size:
        image = axes.imshow(table.T, "RdBu_r", aspect="auto", vmin=-reach, vmax=reach)
        image.set_interpolation("nearest")
        axes.figure.colorbar(image, ax=axes)
    axes.locator_params("y", integer=True)
    title = f"{'Value' if of == 'value' else 'Gradient'} of {_label(position.node)}"
    return _finish(axes, title, "iteration", "unit")


def shares(loop: Loop, weight: Weight | None = None, axes: "Axes | None" = None) -> "Figure":
    """Each iteration's share of a weight's gradient; by default, of the first six shared ones."""
    axes = axes or _panels(1, 1)
    weights: list[Weight] = [*loop.weights[: len(_COLOURS)]] if weight is None else [weight]
    for share, colour in zip(loop.shares(weights), _COLOURS, strict=False):
        _log_line(axes, share.norms, color=colour, label=_label(share.weight))
        _log_line(axes, share.running_norms, color=colour, linestyle="--", marker="")
    title = "Share of the gradient (dashed: sum from the last back)"
    return _finish(axes, title, "iteration", "norm")


def truncation(loop: Loop, weight: Weight | None = None, axes: "Axes | None" = None) -> "Figure":
    """How much of a weight's gradient each further step of backward adds, and the total so far."""
    axes = axes or _panels(1, 1)
    for chosen in loop.weights[:1] if weight is None else [weight]:
        rows = loop.truncation(chosen)
        label = _label(loop.weight_node(chosen))
        _log_line(axes, norms_of(rows), 1, color=_COLOURS[0], label=f"gradient of {label}")
        added = norms_of(np.diff(rows, axis=0))
        _log_line(axes, added, 2, color=_COLOURS[1], label="change from k − 1 to k")
    return _finish(axes, "If backward stops after k steps", "k", "norm")


def overview(loop: Loop, name: str | None = None, weight: Weight | None = None) -> "Figure":
    panels = _panels(2, 2)
    gradient_norms(loop, name, panels[0, 0])
    heat_map(loop, name, "value", panels[0, 1])
    shares(loop, weight, panels[1, 0])
    return truncation(loop, weight, panels[1, 1])
