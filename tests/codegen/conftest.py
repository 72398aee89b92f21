import math

import numpy as np
import pytest
from codegen.natively import target  # noqa: F401

from workbench.codegen.cpu import executable

MARGIN, CANARY = 256, 77


@pytest.fixture(autouse=True)
def margins_around_results(monkeypatch):
    """Generated code must write nothing beside its results."""
    margins = []

    def new_array(shape, dtype, _buffer, _offset, strides):
        memory = np.full(math.prod(shape) * dtype.itemsize + 2 * MARGIN, CANARY, np.uint8)
        margins.extend([memory[:MARGIN], memory[-MARGIN:]])
        return np.ndarray(shape, dtype, memory, MARGIN, strides)

    monkeypatch.setattr(executable, "new_array", new_array)
    yield
    assert all((each == CANARY).all() for each in margins)
