"""What a diagnosis returns, and how it prints."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from workbench.inspect.diagnosis.graph import StepGraph, Vertex
from workbench.inspect.nodes import TapeNode

FindingKind = Literal["nan", "inf", "vanishing", "exploding", "dead", "disconnected"]
Phase = Literal["forward", "backward"]
_WIDTH = 96


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """One thing that went wrong. Holding it holds its tape."""

    kind: FindingKind
    phase: Phase
    node: TapeNode  # inside a cached call, a node of the opened call's tape
    outer: TapeNode | None  # in that case the outermost call, on the diagnosed tape
    iteration: tuple[int, ...]  # of the loops around `outer` too
    step: int | None  # which of `tape.steps`, if there are several
    summary: str
    details: tuple[str, ...]
    remedy: str
    element: tuple[int, ...] | None = None
    # The nodes that a NaN or infinity went through, in that order: those of the diagnosed tape,
    # and for a finding inside a cached call those of `node`'s own tape.
    spread: list[TapeNode] = field(default_factory=list)
    inner_spread: list[TapeNode] = field(default_factory=list)

    @property
    def place(self) -> str:
        """Such as "model.py, line 5, iteration 17, training step 2"."""
        parts = [self.node.source.label]
        if self.iteration:
            numbers = self.iteration
            parts.append(f"iteration {numbers[0] if len(numbers) == 1 else numbers}")
        if self.outer is not None:
            parts.append(f"inside the cached call at {self.outer.source.label}")
        if self.step is not None:
            parts.append(f"training step {self.step}")
        return ", ".join(parts)

    @property
    def _code(self) -> list[str]:
        """The source line, and marks under the call."""
        source = self.node.source
        text = source.text.strip()
        if not text or source.span is None:
            return [text] if text else []
        start, end = source.span
        return [text, " " * (start - (len(source.text) - len(text))) + "^" * (end - start)]

    @property
    def _paragraphs(self) -> list[str]:
        return [*self.details, f"Remedy: {self.remedy}"]

    @property
    def message(self) -> str:
        code = [f"    {line}" for line in self._code[:1]]
        return "\n".join([self.summary, f"At {self.place}", *code, *self._paragraphs])

    def __repr__(self) -> str:
        def wrapped(text: str, first: str = "  ") -> str:
            return textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent="  ")

        return "\n".join([
            wrapped(f"[{self.kind}, {self.phase}] {self.summary}", first=""),
            wrapped(f"At {self.place}"),
            *(f"      {line}" for line in self._code),
            *map(wrapped, self._paragraphs),
        ])  # fmt: skip

    def _repr_html_(self) -> str:
        code = html.escape("\n".join(self._code))
        return (
            '<div style="border-left: 3px solid var(--jp-warn-color1, #d97706); '
            'margin: 0.6em 0; padding: 0 0.8em; max-width: 60em" '
            'class="tex2jax_ignore mathjax_ignore">'
            f"<div><code>{self.kind}, {self.phase}</code> <b>{_inline(self.summary)}</b></div>"
            f"<div>At {html.escape(self.place)}</div>"
            f'<pre style="margin: 0.4em 1em; overflow-x: auto; white-space: pre">{code}</pre>'
            f"{''.join(f'<div>{_inline(each)}</div>' for each in self._paragraphs)}</div>"
        )


def _inline(text: str) -> str:
    """Text with `code` in it, as HTML."""
    parts = html.escape(text).split("`")
    return "".join(f"<code>{part}</code>" if at % 2 else part for at, part in enumerate(parts))


class Findings(list[Finding]):
    """A list, first cause first. `notes` say what could not be checked."""

    def __init__(self, findings: Iterable[Finding] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(findings)
        self.notes = list(notes)

    def __repr__(self) -> str:
        notes = [textwrap.fill(f"Note: {note}", _WIDTH) for note in self.notes]
        return "\n\n".join([*(map(repr, self) if self else ["No findings."]), *notes])

    def _repr_html_(self) -> str:
        found = "".join(each._repr_html_() for each in self) or "<div>No findings.</div>"
        return found + "".join(f"<div><i>Note: {_inline(note)}</i></div>" for note in self.notes)


def finding_at(
    graph: StepGraph,
    vertex: Vertex,
    kind: FindingKind,
    phase: Phase,
    summary: str,
    details: Sequence[str],
    remedy: str,
    element: tuple[int, ...] | None = None,
    spread: Sequence[Vertex] = (),
) -> Finding:
    outside = [each.calls[0] if each.calls else each.node for each in spread]
    inside = [each.node for each in spread if vertex.calls and each.calls == vertex.calls]
    return Finding(
        kind,
        phase,
        vertex.node,
        vertex.calls[0] if vertex.calls else None,
        vertex.iteration,
        graph.step,
        summary,
        tuple(map(graph.tape._respelled, details)),
        graph.tape._respelled(remedy),
        element,
        list(dict.fromkeys(outside)),
        inside,
    )


def titled(node: TapeNode) -> str:
    """Such as "`tanh`", "`h` (`tanh`)" or "the variable `W`"."""
    if node.op == "variable":
        return f"the variable `{node.name}`" if node.name else "a variable"
    return f"`{node.name}` (`{node.op}`)" if node.name else f"`{node.op}`"


def listed(nodes: Sequence[TapeNode], most: int = 6) -> str:
    """The names of some variables."""
    names = list(dict.fromkeys(f"`{n.name}`" if n.name else "an unnamed variable" for n in nodes))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]
