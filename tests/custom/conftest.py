import pytest


@pytest.fixture(autouse=True, params=["shortcut", "general"])
def path(request, monkeypatch):
    """Small arrays may take a shortcut, which must behave exactly as the general path does."""
    if request.param == "general":
        monkeypatch.setattr("workbench.custom.shortcut.SMALL_BYTES", -1)
