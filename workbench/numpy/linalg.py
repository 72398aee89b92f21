"""`numpy.linalg`, whose list arguments may hold tracked values while recording."""

import numpy.linalg as _linalg

from workbench.numpy._adapters import mirror

globals().update(mirror(_linalg, __name__))
__all__ = _linalg.__all__
