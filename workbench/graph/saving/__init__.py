"""`graph.save` and `wb.load`. docs/graph-format.md defines the file."""

import os
from collections.abc import Iterable
from typing import Any

from workbench.cached.from_graph import require_complete
from workbench.cached.op import CachedOp
from workbench.graph.ir import Graph
from workbench.graph.saving.container import read_file, write_file
from workbench.graph.saving.errors import GraphFileError
from workbench.graph.saving.reader import Reader
from workbench.graph.saving.table import custom_table
from workbench.graph.saving.writer import Writer

Path = str | os.PathLike[str]


def save(graph: Graph, path: Path) -> None:
    """Write `graph` to `path`. A file that is there is replaced whole, or not at all."""
    path = os.fspath(path)
    require_complete(graph)
    writer = Writer()
    try:
        write_file(path, writer.graph(graph), writer.arrays)
    except GraphFileError as error:
        raise GraphFileError(f"Cannot save {graph.name}: {error}") from None


def load_graph(path: Path, custom: Iterable[Any] = ()) -> Graph:
    path, table = os.fspath(path), custom_table(custom)
    try:
        description, arrays = read_file(path)
        return Reader(arrays, table).graph(description)
    except GraphFileError as error:
        raise GraphFileError(f"Cannot load {path}: {error}") from None


def load(path: Path, custom: Iterable[Any] = ()) -> CachedOp:
    """The function that `graph.save` wrote. No code from the file is run.

    `custom` holds the classes, or instances, of the `wb.Function`s and `wb.Operator`s that it uses.
    """
    return CachedOp(load_graph(path, custom))
