import pytest
from hypothesis import settings

import workbench as wb

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def memory_limit():
    """`wb.set_memory_limit`, undone after the test."""
    yield wb.set_memory_limit
    wb.set_memory_limit(None)
