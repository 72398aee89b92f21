from contextlib import ExitStack

import pytest

from browser.lab import running_browser, running_lab


@pytest.fixture(scope="package")
def browser():
    with running_browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def lab(tmp_path_factory, browser):
    with running_lab(tmp_path_factory.mktemp("lab"), browser) as lab:
        yield lab


@pytest.fixture
def open_notebook(lab):
    """Opens notebooks as `Lab.open` does, and fails the test if the widget's script threw."""
    notebooks = []
    with ExitStack() as stack:

        def open_one(*cells, **options):
            notebooks.append(stack.enter_context(lab.open(cells, **options)))
            return notebooks[-1]

        yield open_one
    assert [error for each in notebooks for error in each.script_errors] == []
