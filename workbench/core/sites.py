"""Where in the user's code an op was called.

Recording stores only a `Call` and a bytecode offset. Lines and text are looked up on demand.
"""

import ast
import linecache
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType

from workbench.core.trees import Path

_LIBRARIES = {"workbench", "workbench_jupyter", "workbench_torch", "numpy", "torch"}
_LIBRARIES |= {"asyncio", "contextlib", "copy"}
# A model, which a reader wants to follow line by line like their own.
_READ_AS_USERS = "torch.nn.modules.transformer"

Position = tuple[int | None, int | None, int | None, int | None]


class Call:
    """One invocation of one of the user's functions, or the top level of a cell or script."""

    __slots__ = ("caller", "code", "offset")

    def __init__(self, code: CodeType, caller: "Call | None" = None, offset: int = 0) -> None:
        self.code = code
        self.caller = caller
        self.offset = offset  # in the caller; with none, where in this code recording began


class Label:
    """What a library says of one of its calls that is to show as a box, such as a Torch module."""

    __slots__ = ("outputs", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.outputs: dict[int, Path] = {}  # by `order`, where each node is in what it returned


class Box(Call):
    """A labelled call. It has no lines of its own, and so goes by the line that made it."""

    __slots__ = ("label",)

    label: Label


# Running frames of libraries that are shown all the same: as a box, or with None like the user's.
shown_frames: dict[FrameType, Label | None] = {}


def is_body_of_a_box(call: Call) -> bool:
    """A module's box stands for its `forward`."""
    is_forward = type(call) is not Box and call.code.co_name.endswith("forward")
    return is_forward and type(call.caller) is Box


class LibraryCall:
    """One call such as `np.var`, which may record several ops but shows as one."""

    __slots__ = ("caller", "name", "outputs")

    name: str
    caller: Call
    outputs: tuple[int, ...]  # the `order` of each node that the user got back


@lru_cache(maxsize=4096)
def _is_library_module(name: str | None) -> bool:
    return name is not None and name.partition(".")[0] in _LIBRARIES and name != _READ_AS_USERS


def is_library(frame: FrameType) -> bool:
    return _is_library_module(frame.f_globals.get("__name__"))


def is_installed(frame: FrameType) -> bool:
    """Whether `frame` runs a package that the user calls but would not edit."""
    return "site-packages" in frame.f_code.co_filename


def user_frame(frame: FrameType) -> FrameType:
    """The nearest frame, from `frame` outwards, that runs the user's code."""
    while is_library(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame


@lru_cache(maxsize=1024)
def _positions(code: CodeType) -> list[Position]:
    return list(code.co_positions())


def position(code: CodeType, offset: int) -> Position:
    """First line, last line, first column and last column of the instruction at `offset`."""
    return _positions(code)[offset // 2]


def syntax_tree(file: str) -> ast.Module | None:
    """None if the source cannot be found. It is the same object until the text changes."""
    text = "".join(linecache.getlines(file))
    return _parse(text) if text else None


@lru_cache(maxsize=256)
def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # the file was edited after it was imported
        return ast.Module([], [])


@dataclass(frozen=True)
class Source:
    """A line of the user's code. `span` gives the columns of the call within `text`."""

    file: str
    line: int
    text: str
    span: tuple[int, int] | None

    @classmethod
    def at(cls, code: CodeType, offset: int) -> "Source":
        line, last_line, start, end = position(code, offset)
        line = line or code.co_firstlineno
        text = linecache.getline(code.co_filename, line).rstrip()
        if start is None or not text:
            return cls(code.co_filename, line, text, None)
        # Python counts columns in UTF-8 bytes.
        before, through = (
            text.encode()[:column].decode(errors="ignore")
            for column in (start, end if last_line == line else None)
        )
        return cls(code.co_filename, line, text, (len(before), len(through)))

    @property
    def label(self) -> str:
        """Such as "cell 3, line 5" or "model.py, line 5"."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        cell = shell and shell.compile.format_code_name(self.file)
        place = f"cell {cell[1].strip('In[]')}" if cell else os.path.basename(self.file)
        return f"{place}, line {self.line}"

    def __str__(self) -> str:
        return f"{self.label}: {self.text.strip()}" if self.text else self.label
