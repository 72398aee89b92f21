"""A report's three charts as SVG, for a notebook that is read with no kernel."""

import math
from typing import Any
from xml.etree.ElementTree import Element, tostring

from workbench.inspect.svg import FAINT_INK, INK, LINE, MONOSPACE, PAPER, SANS_SERIF, _add

# Far apart for colour-blind readers too, on white and on black. The widget has the same.
COLOURS = ("#3b8eea", "#f08a24", "#10a394", "#cc79a7", "#9a63f5", "#b59a00", "#56b4e9", "#8a8f98")
ALARM, GRID = "#c4164f", "#e3e6ea"
_CELL, _LEFT, _WIDTH, _HEIGHT = 290, 50, 226, 150
_KEY_WIDTH, _KEY_CHARACTERS, _KEYS_IN_ROW = 140, 16, 6


def picture(report: dict[str, Any]) -> str:
    alarm, lines = report["alarm"], report["lines"]
    top = 58 if alarm else 36
    keys_top = top + _HEIGHT + 40
    width, height = 3 * _CELL, keys_top + 18 * math.ceil(len(lines) / _KEYS_IN_ROW)
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    root.attrib |= {"width": str(width), "height": str(height), "font-family": SANS_SERIF}
    _add(root, "rect", "", width=width, height=height, rx=8, fill=PAPER)
    if alarm:
        text = f"{alarm['message'].replace('`', '')} ({alarm['source']['label']})"
        _add(root, "text", "", text, x=14, y=22, font_size=12, font_weight="bold", fill=ALARM)
    for number, kind in enumerate(report["charts"]):
        place = f"translate({number * _CELL + _LEFT},{top})"
        _draw_chart(
            _add(root, "g", "", transform=place, font_size=10, fill=FAINT_INK), report, kind
        )
    for number, line in enumerate(lines):
        row, column = divmod(number, _KEYS_IN_ROW)
        x, y, name = 14 + column * _KEY_WIDTH, keys_top + 18 * row, line["name"]
        name = name if len(name) <= _KEY_CHARACTERS else f"…{name[1 - _KEY_CHARACTERS :]}"
        _add(root, "path", "", d=f"M{x},{y - 4}h14", stroke=_colour(line), stroke_width=3)
        _add(root, "text", "", name, x=x + 20, y=y, font_size=11, font_family=MONOSPACE, fill=INK)
    return tostring(root, "unicode")


def _colour(line: dict[str, Any]) -> str:
    return COLOURS[int(line["colour"]) % len(COLOURS)]


def _along(axis: dict[str, Any], at: float, length: float) -> float:
    return round(length * float(at - axis["low"]) / float(axis["high"] - axis["low"]), 1)


def _draw_chart(group: Element, report: dict[str, Any], kind: str) -> None:
    chart, steps = report["charts"][kind], report["x"]
    _add(group, "text", "", chart["title"].upper(), y=-12, font_weight="bold")
    _add(group, "path", "", d=f"M0,{_HEIGHT}h{_WIDTH}", stroke=LINE)
    if (axis := chart["y"]) is None:
        return
    for at, label in steps["ticks"]:
        x = _along(steps, at, _WIDTH)
        _add(group, "text", "", label, x=x, y=_HEIGHT + 14, text_anchor="middle")
    for at, label in axis["ticks"]:
        y = _HEIGHT - _along(axis, at, _HEIGHT)
        _add(group, "path", "", d=f"M0,{y:.1f}h{_WIDTH}", stroke=GRID)
        label = f"1e{label}" if axis["log"] else label
        _add(group, "text", "", label, x=-5, y=f"{y + 3:.1f}", text_anchor="end")
    for line in report["lines"]:
        path, is_joined = "", False
        for step, value in line[kind]:
            if value is None or (axis["log"] and value <= 0):
                is_joined = False
                continue
            y = _HEIGHT - _along(axis, math.log10(value) if axis["log"] else value, _HEIGHT)
            point = f"{_along(steps, step, _WIDTH)},{y:.1f}"
            path, is_joined = path + (f"L{point}" if is_joined else f"M{point}h0"), True
        style = {"stroke_width": 1.5, "stroke_linecap": "round", "stroke_linejoin": "round"}
        _add(group, "path", "", d=path, fill="none", stroke=_colour(line), **style)
