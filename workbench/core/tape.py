"""The user's handle on a recording. Who holds the tape keeps the values."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from workbench.core import modes
from workbench.core.array import Array, history_of
from workbench.core.errors import GraphError
from workbench.core.interrupts import interrupt_again
from workbench.core.memory import Log
from workbench.core.recording import Recording

if TYPE_CHECKING:
    from workbench.inspect.cuts import Cut
    from workbench.inspect.loops import Loop
    from workbench.inspect.nodes import TapeNode, TapeView


def jupyter() -> Any:
    """The one place where the library reaches its notebook extension."""
    return importlib.import_module("workbench_jupyter")


def is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def torch_finder() -> Any:
    """The one place where inspection reaches the PyTorch bridge."""
    return importlib.import_module("workbench_torch.finding")


def as_recorded(x: Any, tape: "Tape | None" = None) -> Any:
    """A PyTorch tensor as a `wb.Array` with its place on a tape. Anything else as it is."""
    return torch_finder().array_for(x, tape) if is_tensor(x) else x


def _stop(*_exception: object) -> None:
    recording = modes.state.recording
    modes.pop()
    if recording is not None and recording.log.open is not None:
        recording.log.close_segment()
        recording.log.notify("exit")


class Tape:
    """The ops that ran inside `with tape:`, with their values and gradients."""

    def __init__(self, train_mode: bool = True) -> None:
        self._log = Log(self)
        self._train_mode = bool(train_mode)

    def __enter__(self) -> "Tape":
        modes.push(Recording(self._log, False, 2), False, self._train_mode)
        if modes.state.monitor is not None:
            modes.state.monitor.entering(self)
        return self

    # Static, so that the `with` statement does not hold the tape. A bare `with wb.record():` then
    # drops it at once, and its ops keep only what backward reads.
    __exit__ = staticmethod(_stop)

    def __del__(self) -> None:
        log = self._log
        if log.segments or (log.open and log.open.estimate):
            try:
                log.release()
            except KeyboardInterrupt:
                log.release()
                interrupt_again()
        log.open = None
        log.watchers.clear()

    def start(self) -> None:
        """Begin recording without a `with` block."""
        self.__enter__()

    def stop(self) -> None:
        recording = modes.state.recording
        if recording is None or recording.log is not self._log:
            raise GraphError("This tape is not the one recording. Leave inner scopes first.")
        _stop()

    @staticmethod
    def of(array: Array) -> "Tape":
        """The held tape that recorded `array`."""
        holder = history_of(as_recorded(array)).holder
        tape = holder and holder.log and holder.log.tape and holder.log.tape()
        if not isinstance(tape, Tape):
            raise GraphError(
                "No tape holds this array's graph: the tape was dropped or released, or the array "
                "is not the result of an op. Compute it under `with wb.record() as tape:` and "
                "keep `tape`."
            )
        return tape

    @property
    def _view(self) -> "TapeView":
        from workbench.inspect.nodes import TapeView

        return TapeView(self)

    @property
    def nodes(self) -> list["TapeNode"]:
        """Ops in the order in which they ran, each variable just before its first use."""
        return self._view.nodes()

    @property
    def steps(self) -> list[list["TapeNode"]]:
        """The nodes, split into training steps where variables were updated."""
        return self._view.steps()

    @property
    def loops(self) -> list["Loop"]:
        """The outermost loops in the order in which they ran, with those inside cached calls."""
        from workbench.inspect.loops import loops_among

        view = self._view
        return loops_among(view, view.index.loop_tree.loops, view.index.recorded, None)

    @property
    def heads(self) -> list["TapeNode"]:
        """Where the latest backward began, or the last node if there has been none."""
        return self._view.heads()

    def __getitem__(self, name: str) -> "TapeNode":
        """The last node with this name or path."""
        return self._view.named(name)

    def __contains__(self, name: str) -> bool:
        return self._view.has(name)

    def find(self, pattern: str) -> list["TapeNode"]:
        """The nodes whose name or path matches a pattern with `*` and `?`."""
        return self._view.find(pattern)

    def node_of(self, array: Array) -> "TapeNode":
        return self._view.node_of(as_recorded(array, self))

    def graph(self, inputs: Any, outputs: Any) -> Any:
        """The `Graph` that computes the recorded arrays `outputs` from `inputs`."""
        from_tape = importlib.import_module("workbench.graph.from_tape")
        return from_tape.graph_between(self, inputs, outputs)

    @property
    def cuts(self) -> list["Cut"]:
        """Where tracked values went on without their gradient, as through `detach` or `x > 0`."""
        from workbench.inspect.cuts import cuts_of

        return cuts_of(self._view)

    def replay(self, changes: Mapping[Any, Any]) -> "Tape":
        """A new tape with the named values replaced, and all that follows computed again."""
        from workbench.inspect.what_if import replay

        return replay(self, changes)

    @property
    def nbytes(self) -> int:
        """The memory that this tape's values, gradients and nodes take."""
        return self._log.nbytes()

    @property
    def revision(self) -> int:
        """A number that grows whenever the tape's nodes or gradients change."""
        return self._log.revision + (len(self._log.open.nodes) if self._log.open else 0)

    @property
    def notice(self) -> str | None:
        """What a view must say about parts that are gone."""
        if not self._log.released:
            return None
        return (
            f"The values of the {self._log.released:,} oldest ops were released, by tape.free() or "
            "to stay within the memory limit. Record again to see them; wb.set_memory_limit "
            "raises the limit."
        )

    def free(self) -> None:
        """Release all that is kept for inspection. A pending backward still works."""
        self._log.close_segment()
        self._log.release()
        self._log.changed("release")

    def watch(self, callback: Callable[[str], None]) -> Callable[[], None]:
        """Call `callback` with "op", "exit", "backward" or "release" as each happens.

        Returns a function that stops it.
        """
        watchers = self._log.watchers
        watchers.append(callback)

        def unwatch() -> None:
            if callback in watchers:
                watchers.remove(callback)

        return unwatch

    @staticmethod
    def _respelled(advice: str) -> str:
        """Advice is written for NumPy. A tape of another library's code puts it in that one's."""
        return advice

    def __repr__(self) -> str:
        return f"<Tape of {self._view.count()} nodes>"

    def _ipython_display_(self) -> None:
        jupyter().display(self)


def record(train_mode: bool = True) -> Tape:
    """A new tape. Ops on variables are recorded inside `with wb.record() as tape:`."""
    return Tape(train_mode)
