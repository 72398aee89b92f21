"""A monitor's curves: as plain numbers for any drawing, and as a Matplotlib figure."""

import math
from typing import Any

from workbench.inspect.monitoring.history import Sample, Series

TITLES = {"value": "Values", "gradient": "Gradient norm", "ratio": "Gradient to weight"}
_MOST_IN_LEGEND = 12


def size_of(sample: Sample) -> float:
    """A scalar's value, or the root mean square of an array's finite entries."""
    finite = sample.size - sample.nan - sample.inf
    if sample.nan or not finite:
        return math.nan
    return sample.mean if sample.size == 1 else sample.norm / math.sqrt(finite)


def curves(series: Series) -> dict[str, dict[int, float]]:
    """For each of `TITLES`, a number by step. It is NaN where the array was broken."""
    gradients = {
        each.step: math.nan if each.nan or each.inf else each.norm
        for each in series.tracks["backward"].samples
    }
    return {
        "value": {each.step: size_of(each) for each in series.tracks["forward"].samples},
        "gradient": gradients,
        "ratio": {s: r if gradients[s] >= 0 else math.nan for s, r in series.ratios().items()},
    }


def figure(all_series: list[Series]) -> Any:
    from matplotlib import pyplot

    drawn, row = pyplot.subplots(1, 3, figsize=(11, 3.2), sharex=True, layout="constrained")
    for number, series in enumerate(all_series):
        style = {"color": f"C{number}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
        for axes, curve in zip(row, curves(series).values(), strict=True):
            if curve or axes is row[0]:
                marker = "o" if len(curve) == 1 else None
                axes.plot([*curve], [*curve.values()], label=series.name, marker=marker, **style)
    for axes, title in zip(row, TITLES.values(), strict=True):
        axes.set(title=title, xlabel="step")
        numbers = [y for line in axes.lines for y in line.get_ydata()]
        if any(y > 0 for y in numbers) and not any(y < 0 for y in numbers):
            axes.set_yscale("log")
    lines = row[0].lines[:_MOST_IN_LEGEND]
    legend = drawn.legend(lines, [x.get_label() for x in lines], loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)  # a name with dollar signs is no formula
    pyplot.close(drawn)  # or a notebook would show it twice
    return drawn
