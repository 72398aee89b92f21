import pytest


@pytest.fixture(autouse=True, params=["copied", "shared"])
def buffers(request, monkeypatch):
    """Small arrays are copied and large ones are shared, which user code must never notice."""
    if request.param == "shared":
        monkeypatch.setattr("workbench.custom.buffers.SMALL_BYTES", -1)
