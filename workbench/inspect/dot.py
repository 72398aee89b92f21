"""Writes folded graphs in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Callable

import graphviz

from workbench.inspect.folding import Card, Folded, Frame, Link, fold
from workbench.inspect.kinds import is_traced
from workbench.inspect.labels import card_heading, printable, shorten
from workbench.inspect.subject import subject_of
from workbench.inspect.summaries import readings_of
from workbench.inspect.window import Viewpoint, Window

Attributes = dict[str, str]

MAX_LABEL_LENGTH = 200


def to_dot(shown: object) -> graphviz.Digraph:
    """The graph of a tape, array, stepper, cached op or `Graph`, with frames as clusters."""
    graph = graphviz.Digraph(
        graph_attr={"fontname": "Helvetica", "labeljust": "l", "style": "rounded"},
        node_attr={"fontname": "Helvetica", "shape": "box", "style": "rounded"},
    )
    if is_traced(shown):
        from workbench.inspect.traced.export import write_traced  # It writes with this module.

        write_traced(graph, shown)
        return graph
    folded = fold(Window(subject_of(shown).structure, Viewpoint(open_all=True)))
    write(graph, folded, _labelled_card, _labelled_frame, _styled_link)
    for link in folded.returns:
        ends = (str(folded.cards.index(card)) for card in (link.source, link.target))
        graph.edge(*ends, label="next iteration", constraint="false", style="bold")
    return graph


def write(
    graph: graphviz.Digraph,
    folded: Folded,
    card_attributes: Callable[[Card], Attributes],
    frame_attributes: Callable[[Frame], Attributes],
    link_attributes: Callable[[Link], Attributes],
) -> None:
    """Add `folded` to `graph`. Cards are named, and links are given ids, by their positions."""
    names = {card: str(index) for index, card in enumerate(folded.cards)}
    clusters: dict[Frame, tuple[graphviz.Digraph, graphviz.Digraph]] = {}
    for card, name in names.items():
        parent = graph
        for frame in card.frames:
            if frame not in clusters:
                cluster = graphviz.Digraph(f"cluster_{frame.id}")
                cluster.attr(**frame_attributes(frame))
                clusters[frame] = cluster, parent
            parent = clusters[frame][0]
        parent.node(name, **card_attributes(card))
    for cluster, parent in reversed(clusters.values()):  # Adding one copies it, so inner first.
        parent.subgraph(cluster)
    for index, link in enumerate(folded.links):
        graph.edge(names[link.source], names[link.target], id=str(index), **link_attributes(link))


def _labelled_frame(frame: Frame) -> Attributes:
    return _label(f"{frame.name}()") if frame.kind == "call" else _label(frame.name, frame.note)


def _styled_link(link: Link) -> Attributes:
    return {"style": "dashed"} if link.elsewhere else {}


def _labelled_card(card: Card) -> Attributes:
    node = card.node
    numbers = "   ".join(reading.text for reading in readings_of(node) if reading)
    return _label("".join(card_heading(card)), f"{node.dtype} {node.shape}", numbers)


def _label(*lines: str) -> Attributes:
    """A label in which DOT gives no meaning to backslashes, entities or angle brackets."""
    texts = (shorten(printable(line), MAX_LABEL_LENGTH).replace("&", "&amp;") for line in lines)
    return {"label": graphviz.nohtml("\\n".join(map(graphviz.escape, texts)))}
