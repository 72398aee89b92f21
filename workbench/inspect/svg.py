"""Draws a scene as SVG. The widget shows this same drawing, and brings it to life.

Colours are plain attributes, which every SVG reader understands. The widget's style sheet
overrides them, by class, with those of the notebook's theme.
"""

from __future__ import annotations

import math
import textwrap
from xml.etree.ElementTree import Element, SubElement, tostring

from workbench.inspect.curves import Box, Point
from workbench.inspect.folding import Card, Frame, Link
from workbench.inspect.kinds import is_traced
from workbench.inspect.layout import MARGIN
from workbench.inspect.scene import (
    PADDING,
    SMALL_CHARACTER_WIDTH,
    TOGGLE_WIDTH,
    Scene,
    build_scene,
    frame_title,
)
from workbench.inspect.subject import subject_of
from workbench.inspect.summaries import Reading
from workbench.inspect.window import Viewpoint

PAPER, INK, FAINT_INK, LINE, FRAME = "#ffffff", "#1f2430", "#515a68", "#98a1ae", "#f4f6f9"
TINTS = {"value": "#3b8eea", "gradient": "#f08a24"}
LOOP, LOOP_WASH = "#0f8478", "#f1f9f7"
TAGS = {"Function": "#8250df", "Operator": "#8250df", "cached": "#2f5fc4", "shared": LOOP}
ROUND_ARROW = "M12,7a5,5 0 1 1 -1.8,-3.8M10.6,0.4v3h-3"
WEAKEST_TINT, STRONGEST_TINT = 0.04, 0.46
MONOSPACE = "Menlo, Consolas, 'Liberation Mono', 'DejaVu Sans Mono', monospace"
SANS_SERIF = "Helvetica, Arial, 'Liberation Sans', sans-serif"  # All have the same widths.
FOOTER_LINE, FOOTER_WIDTH, FOOTER_CHARACTERS = 16, 380, 62


def to_svg(shown: object) -> str:
    """A picture of a tape, array, stepper, cached op or graph, with every call open, as SVG."""
    if is_traced(shown):
        from workbench.inspect.traced.export import traced_svg  # It draws with this module.

        return traced_svg(shown)
    return draw(build_scene(subject_of(shown), Viewpoint(open_all=True)))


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
    for link, curve in layout.curves.items():
        _draw_link(links, link, curve)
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


def _draw_link(parent: Element, link: Link, curve: list[Point]) -> None:
    path = _add(parent, "path", "wb-link wb-return" if link.loop else "wb-link", d=arrow(curve))
    if link.loop:
        _set(path, stroke=LOOP, stroke_width=1.75)
    elif link.elsewhere:
        _set(path, stroke_dasharray="2 3.5")


def _draw_frame(parent: Element, frame: Frame, box: Box) -> None:
    classes = f"wb-frame wb-{frame.kind}-frame" + " wb-current" * frame.current
    group = _add(parent, "g", classes, transform=f"translate({box.x},{box.y})")
    outline = _add(group, "rect", "", width=box.width, height=box.height, rx=9)
    title = _add(group, "text", "", frame_title(frame), x=PADDING + TOGGLE_WIDTH, y=16)
    _set(title, font_family=MONOSPACE, font_size=12, fill=FAINT_INK)
    if frame.kind == "call":
        _set(outline, fill=FRAME, stroke=LINE)
        _draw_toggle(group, frame.key, "M4,7h6")
    elif frame.kind == "iteration":
        _set(outline, fill=PAPER, fill_opacity=0.6, stroke=LOOP if frame.current else LINE, rx=6)
        _set(title, x=PADDING, font_family=SANS_SERIF, font_size=11)
    else:
        _set(outline, fill=LOOP_WASH, stroke=LOOP, stroke_opacity=0.45)
        _set(group, data_loop=frame.key)
        _set(title, fill=LOOP)
        sign = _add(group, "path", "wb-sign", d=ROUND_ARROW, transform=f"translate({PADDING},5)")
        _set(sign, fill="none", stroke=LOOP, stroke_width=1.4)
        note = _add(group, "text", "", frame.note, x=box.width - PADDING, y=16, fill=LOOP)
        _set(note, text_anchor="end", font_weight="bold")


def _draw_card(
    parent: Element, scene: Scene, card: Card, box: Box, tint: str, strength: float
) -> None:
    caption = scene.captions[card]
    value, gradient = scene.values[card.node.id], scene.gradients.get(card.node.id)
    classes = f"wb-card wb-{card.kind}" + (f" wb-is-{caption.tag.lower()}" if caption.tag else "")
    opens = bool(card.call) or caption.tag == "cached"
    group = _add(parent, "g", classes, transform=f"translate({box.x},{box.y})")
    outline = {"width": box.width, "height": box.height, "rx": 13 if card.kind == "leaf" else 5}
    if opens:  # A second card behind it says that there is more inside.
        behind = outline | {"x": 5, "y": 4, "width": box.width - 10}
        _add(group, "rect", "wb-body", fill=PAPER, stroke=LINE, **behind)
    body = _add(group, "rect", "wb-body wb-face", fill=PAPER, stroke=LINE, **outline)
    if card.kind == "repeat":
        _set(body, stroke_dasharray="4 3")
    elif card.kind == "carried":
        _set(body, stroke=LOOP)
    elif card.kind == "op" and caption.tag:
        _set(body, stroke=TAGS[caption.tag], stroke_width=1.5)
    _add(group, "rect", "wb-tint", fill=tint, fill_opacity=strength, **outline)

    left, right = PADDING, box.width - PADDING
    title = _add(group, "text", "wb-title", x=left + (TOGGLE_WIDTH if opens else 0), y=16)
    _set(title, font_family=MONOSPACE, font_size=12)
    _add(title, "tspan", "", caption.name, font_weight="bold").tail = caption.rest
    _add(group, "text", "wb-shape", caption.shape, x=right, y=16, text_anchor="end", font_size=10)
    _add(group, "text", "wb-value", value.text, x=left, y=32)
    gradient_text = gradient.text if gradient else ""
    _add(group, "text", "wb-gradient", gradient_text, x=right, y=32, text_anchor="end")
    if card.call:
        _draw_toggle(group, card.call.key, "M4,7h6M7,4v6")
    elif opens:
        _draw_toggle(group, 0, "M4,10l6,-6M5.5,4H10v4.5")
    if caption.tag:
        _draw_tag(group, caption.tag)


def _draw_tag(parent: Element, text: str) -> None:
    """A small label that sits on a card's top edge."""
    width = round(len(text) * SMALL_CHARACTER_WIDTH * 0.8) + 10
    tag = _add(parent, "g", "wb-tag", transform=f"translate({PADDING + 3},-8)")
    _add(tag, "rect", "", width=width, height=12, rx=6, fill=TAGS[text])
    label = _add(tag, "text", "", text, x=width / 2, y=9, text_anchor="middle", fill=PAPER)
    _set(label, font_size=9, font_weight="bold")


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
