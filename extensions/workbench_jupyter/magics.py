"""`%%record` and `%record`, which `%load_ext workbench` adds."""

from __future__ import annotations

import ast
import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

import workbench as wb
from workbench_jupyter.showing import show


@magics_class
class RecordMagics(Magics):
    shell: Any
    _across_cells: wb.Tape | None = None

    @no_var_expand
    @cell_magic("record")  # type: ignore[arg-type]
    def record_cell(self, line: str, cell: str) -> object:
        """Record this cell and show its graph. `%%record tape` also names the tape."""
        source = self.shell.transform_cell(cell.lstrip("\n"))
        # The blank lines keep line numbers true to the cell, whose first line is the magic's own.
        source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + source
        # Registering the source lets tracebacks and the graph quote its lines.
        file = self.shell.compile.cache(source, self.shell.execution_count - 1, raw_code=source)
        body = self.shell.compile.ast_parse(source, file).body
        last = body[-1] if body and isinstance(body[-1], ast.Expr) else None
        statements = ast.Module(body[:-1] if last else body, type_ignores=[])
        namespaces = self.shell.user_global_ns, self.shell.user_ns
        with self._show_new_tape(line.split()):
            exec(self.shell.compile(statements, file, "exec"), *namespaces)
            if last is None:
                return None
            return eval(self.shell.compile(ast.Expression(last.value), file, "eval"), *namespaces)

    @line_magic("record")  # type: ignore[arg-type]
    def record_cells(self, line: str) -> None:
        """`%record on` keeps one live tape across cells, until `%record off`.

        `%record on tape` also names the tape.
        """
        match line.split():
            case ["on", *names]:
                tape = self._show_new_tape(names)
                self._stop()  # Running the cell again starts afresh.
                tape.start()
                self._across_cells = tape
            case ["off"] if self._across_cells is not None:
                self._stop()
            case ["off"]:
                raise UsageError("Recording is not on. Run `%record on` to start a tape.")
            case _:
                raise UsageError("Write `%record on`, `%record on NAME` or `%record off`.")

    def _stop(self) -> None:
        if self._across_cells is not None:
            self._across_cells.stop()
            self._across_cells = None

    def _show_new_tape(self, names: list[str]) -> wb.Tape:
        name = " ".join(names)
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"A tape's name must be one Python variable name, not {name!r}.")
        tape = wb.record()
        if name:
            self.shell.user_ns[name] = tape
        show(tape)
        return tape


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(RecordMagics)
