"""All that workbench knows about CuPy: `GpuArray` makes a CuPy array behave as NumPy's does.

Ops, rules and inspection are plain NumPy code, and so run on it unchanged. Importing this package
does not import CuPy.
"""

from workbench.core.gpu import functions, indexing, linalg, ufuncs  # noqa: F401  (they attach methods)
from workbench.core.gpu.array import GpuArray, GpuScalar

__all__ = ["GpuArray", "GpuScalar"]
