"""The tape of `wb.torch.record()`."""

import re
from contextlib import ExitStack
from typing import Any, NoReturn

from workbench.core.errors import GraphError, TraceError, UnsupportedError
from workbench.core.modes import current_trace, state
from workbench.core.tape import Tape
from workbench_torch.recording.gradients import Gradients
from workbench_torch.recording.nodes import NodeMaker
from workbench_torch.recording.patches import patched_for
from workbench_torch.recording.recorder import Recorder
from workbench_torch.recording.sources import Sources

_SPELLINGS = {
    "`wb.pause()`": "`torch.no_grad()`",
    'give it `grad_req="null"`': "call `requires_grad_(False)` on it",
    "`wb.variable`": "tensor with `requires_grad`",
    "`np.maximum(x, 0.01 * x)`": "`F.leaky_relu`",
    "`wb.gradcheck`": "`torch.autograd.gradcheck`",
    "wb.nn.logsumexp": "torch.logsumexp",
    "np.maximum(": "torch.clamp_min(",
    "wb.nn.": "F.",
    "np.": "torch.",
}
_NUMPY_SPELLING = re.compile("|".join(rf"(?<!\w){re.escape(each)}" for each in _SPELLINGS))


class TorchTape(Tape):
    """The PyTorch ops that ran inside `with tape:`, with their values and gradients."""

    def __init__(self) -> None:
        super().__init__()
        self._gradients = Gradients(self._log)
        self._sources = Sources(self._log, self._gradients)
        self._block: ExitStack | None = None

    def __enter__(self) -> "TorchTape":
        if current_trace():
            raise TraceError("PyTorch code cannot be recorded inside a cached function.")
        if self._block is not None:
            raise GraphError("This tape is recording already.")
        with ExitStack() as block:
            super().__enter__()
            block.callback(Tape.__exit__)
            assert state.recording is not None
            recorder = Recorder(NodeMaker(state.recording, self._sources, self._gradients))
            block.enter_context(self._gradients.block(self._sources.end_block))
            block.enter_context(patched_for(state.recording, recorder))
            block.enter_context(recorder)
            self._block = block.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        block, self._block = self._block, None
        if block is not None:
            block.close()

    def stop(self) -> None:
        if state.recording is None or state.recording.log is not self._log:
            super().stop()  # which raises
        self.__exit__()

    def __del__(self) -> None:
        self._gradients.unhook()
        super().__del__()

    def free(self) -> None:
        self._gradients.unhook()
        self._sources.forget()
        super().free()

    def graph(self, _inputs: Any, _outputs: Any) -> NoReturn:
        raise UnsupportedError(
            "A tape of PyTorch code gives no Graph. To cache a Torch model, call "
            "wb.torch.wrap(model) inside a cached function."
        )

    @staticmethod
    def _respelled(advice: str) -> str:
        return _NUMPY_SPELLING.sub(lambda found: _SPELLINGS[found[0]], advice)
