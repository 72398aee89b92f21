"""The errors that workbench raises where going on would give a wrong answer."""

import sys
from typing import Any

from workbench.core.sites import Source, is_installed, user_frame


class WorkbenchError(Exception):
    """Base class. The message ends with the user's line, so that it stands on its own."""

    def __init__(self, message: str) -> None:
        frame = user_frame(sys._getframe(1))
        while is_installed(frame) and frame.f_back is not None:
            frame = user_frame(frame.f_back)  # the call of the library is what the user can change
        where = Source.at(frame.f_code, frame.f_lasti)
        super().__init__(f"{message}\n  at {where}")

    def __reduce__(self) -> tuple[object, ...]:
        # Skip __init__, which would append a second location in the receiving process.
        return type(self).__new__, (type(self), *self.args)


class ConversionError(WorkbenchError, TypeError):
    """A tracked array was about to become a plain one and lose its gradient."""


class UnsupportedError(WorkbenchError, TypeError):
    """A call that workbench cannot differentiate."""


class GraphError(WorkbenchError, RuntimeError):
    """The history that a gradient needs was never recorded, or is gone."""


class ShapeError(WorkbenchError, ValueError):
    """Shapes that do not fit together."""


class DeviceError(WorkbenchError, RuntimeError):
    """A device that is missing, or arrays on different devices."""


class DeviceMemoryError(DeviceError, MemoryError):
    """A GPU has no room for another array."""


class TraceError(WorkbenchError, TypeError):
    """Code in a cached function does something that its graph could not repeat."""


class ShapeChanged(ShapeError):
    """A result inside a graph has another shape or dtype than it had when the graph was traced."""

    def __init__(self, expected: object, found: object, node: Any) -> None:
        self.summary = f"{node.op} at {node.source} gave {found}, where the trace saw {expected}"
        super().__init__(
            f"In a cached graph, {self.summary}. Keep shapes fixed, for example with np.where "
            "in place of a boolean index, or cache the function with is_dynamic=True."
        )
