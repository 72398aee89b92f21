"""Draws a scene as SVG. The widget shows this same drawing, and brings it to life.

Colours are plain attributes, which every SVG reader understands. The widget's style sheet
overrides them, by class, with those of the notebook's theme.
"""

from __future__ import annotations

import math
import textwrap
from xml.etree.ElementTree import Element, SubElement, tostring

from workbench.inspect.curves import Box, Point
from workbench.inspect.folding import Card, Frame
from workbench.inspect.kinds import is_traced
from workbench.inspect.layout import MARGIN
from workbench.inspect.scene import PADDING, TOGGLE_WIDTH, Scene, build_scene, frame_title
from workbench.inspect.subject import subject_of
from workbench.inspect.summaries import Reading

PAPER, INK, FAINT_INK, LINE, FRAME = "#ffffff", "#1f2430", "#515a68", "#98a1ae", "#f4f6f9"
TINTS = {"value": "#3b8eea", "gradient": "#f08a24"}
WEAKEST_TINT, STRONGEST_TINT = 0.04, 0.46
MONOSPACE = "Menlo, Consolas, 'Liberation Mono', 'DejaVu Sans Mono', monospace"
SANS_SERIF = "Helvetica, Arial, 'Liberation Sans', sans-serif"  # All have the same widths.
FOOTER_LINE, FOOTER_WIDTH, FOOTER_CHARACTERS = 16, 380, 62


def to_svg(shown: object) -> str:
    """A picture of a tape, array, stepper, cached op or graph, with every call open, as SVG."""
    if is_traced(shown):
        from workbench.inspect.traced.export import traced_svg  # It draws with this module.

        return traced_svg(shown)
    return draw(build_scene(subject_of(shown), open_all=True))


def draw(scene: Scene) -> str:
    layout = scene.layout
    tinted = "gradient" if scene.gradients else "value"
    readings = scene.gradients or scene.values
    scale = scene.gradient_scale if scene.gradients else scene.value_scale
    footer = [line for notice in scene.notices for line in textwrap.wrap(notice, FOOTER_CHARACTERS)]
    legend = (
        f"Colour: {tinted} size, on a log scale from 1e{scale[0]} to 1e{scale[1]}" if scale else ""
    )
    footer.insert(0, legend)
    width = max(layout.width, FOOTER_WIDTH)
    height = layout.height + FOOTER_LINE * len(footer)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    _set(svg, width=width, height=height, font_family=SANS_SERIF, font_size=11, fill=INK)
    _add(svg, "rect", "wb-paper", width=width, height=height, rx=6, fill=PAPER)
    world = _add(svg, "g", "wb-world")
    for frame, box in layout.frames.items():
        _draw_frame(world, frame, box)
    links = _add(world, "g", "wb-links", fill="none", stroke=LINE, stroke_width=1.25)
    for curve in layout.curves.values():
        _add(links, "path", "wb-link", d=arrow(curve))
    for card, box in layout.cards.items():
        strength = _tint_strength(readings.get(card.node.id), scale)
        _draw_card(world, scene, card, box, TINTS[tinted], strength)
    notes = _add(svg, "g", "wb-footnotes", fill=FAINT_INK)
    for row, line in enumerate(footer):
        _add(notes, "text", "", line, x=MARGIN, y=layout.height + FOOTER_LINE * row + 8)
    return tostring(svg, encoding="unicode")


def arrow(curve: list[Point]) -> str:
    """Path data for `curve` with a head at its end."""
    (from_x, from_y), (x, y) = curve[-2:]
    angle = math.atan2(from_y - y, from_x - x)
    left, right = ((x + 6 * math.cos(angle + t), y + 6 * math.sin(angle + t)) for t in (-0.6, 0.6))
    return f"M{_points(curve[:1])}C{_points(curve[1:])}M{_points([left, (x, y), right])}"


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _tint_strength(reading: Reading | None, scale: tuple[int, int] | None) -> float:
    if reading is None or reading.magnitude is None or scale is None:
        return 0
    level = max(0, reading.magnitude - scale[0]) / (scale[1] - scale[0])
    return round(WEAKEST_TINT + level * (STRONGEST_TINT - WEAKEST_TINT), 3)


def _draw_frame(parent: Element, frame: Frame, box: Box) -> None:
    group = _add(parent, "g", "wb-frame", transform=f"translate({box.x},{box.y})")
    _add(group, "rect", "", width=box.width, height=box.height, rx=9, fill=FRAME, stroke=LINE)
    _draw_toggle(group, frame.id, "M4,7h6")
    title = _add(group, "text", "", frame_title(frame), x=PADDING + TOGGLE_WIDTH, y=16)
    _set(title, font_family=MONOSPACE, font_size=12, fill=FAINT_INK)


def _draw_card(
    parent: Element, scene: Scene, card: Card, box: Box, tint: str, strength: float
) -> None:
    caption = scene.captions[card]
    value, gradient = scene.values[card.node.id], scene.gradients.get(card.node.id)
    group = _add(parent, "g", f"wb-card wb-{card.kind}", transform=f"translate({box.x},{box.y})")
    outline = {"width": box.width, "height": box.height, "rx": 13 if card.kind == "leaf" else 5}
    if card.call:  # A second card behind it says that there is more inside.
        behind = outline | {"x": 5, "y": 4, "width": box.width - 10}
        _add(group, "rect", "wb-body", fill=PAPER, stroke=LINE, **behind)
    body = _add(group, "rect", "wb-body wb-face", fill=PAPER, stroke=LINE, **outline)
    if card.kind == "repeat":
        _set(body, stroke_dasharray="4 3")
    _add(group, "rect", "wb-tint", fill=tint, fill_opacity=strength, **outline)

    left, right = PADDING, box.width - PADDING
    title = _add(group, "text", "wb-title", x=left + (TOGGLE_WIDTH if card.call else 0), y=16)
    _set(title, font_family=MONOSPACE, font_size=12)
    _add(title, "tspan", "", caption.name, font_weight="bold").tail = caption.rest
    _add(group, "text", "wb-shape", caption.shape, x=right, y=16, text_anchor="end", font_size=10)
    _add(group, "text", "wb-value", value.text, x=left, y=32)
    gradient_text = gradient.text if gradient else ""
    _add(group, "text", "wb-gradient", gradient_text, x=right, y=32, text_anchor="end")
    if card.call:
        _draw_toggle(group, card.call.id, "M4,7h6M7,4v6")


def _draw_toggle(parent: Element, call_id: int, sign: str) -> None:
    toggle = _add(parent, "g", "wb-toggle", transform=f"translate({PADDING},5)", stroke=FAINT_INK)
    _set(toggle, data_call=call_id)
    _add(toggle, "rect", "", width=14, height=14, rx=3, fill=PAPER)
    _add(toggle, "path", "", d=sign)


def _add(
    parent: Element, tag: str, classes: str, text: str = "", /, **attributes: object
) -> Element:
    """Add a child. ElementTree escapes `text`, so whatever the user wrote stays text."""
    child = SubElement(parent, tag, {"class": classes} if classes else {})
    child.text = text
    _set(child, **attributes)
    return child


def _set(element: Element, **attributes: object) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), str(value))
