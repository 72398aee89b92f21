"""`numpy.fft`, whose list arguments may hold tracked values while recording."""

import numpy.fft as _fft

from workbench.numpy._adapters import mirror

globals().update(mirror(_fft, __name__))
__all__ = _fft.__all__
