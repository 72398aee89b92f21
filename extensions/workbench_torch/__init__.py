"""The bridge to PyTorch, which users reach as `wb.torch`.

`calling` runs Torch on workbench arrays. `recording` puts ordinary PyTorch code on a tape.
"""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError("wb.torch needs PyTorch. Install it with `pip install torch`.") from error

from workbench_torch.names import Bridge

namespace = Bridge()
