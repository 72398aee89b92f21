import contextlib
import importlib.util
import re
import sys
from pathlib import Path

import pytest
from device_suites import runs_on_devices
from hypothesis import settings

import workbench as wb

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
_MISSING_EXTRA = re.compile(
    r"No module named '(IPython|anywidget|ipywidgets|traitlets|joblib|matplotlib|pandas|sklearn)"
)
GPUS = ["stand-in", pytest.param("real-gpu", marks=pytest.mark.gpu)]


def pytest_configure(config):
    sys.path.append(str(TESTS.parent / "extensions"))  # for a checkout that is not installed
    config.addinivalue_line("markers", "gpu: runs on a real GPU, and is skipped if there is none")


def _name(path):
    return path.relative_to(TESTS).as_posix() if path.is_relative_to(TESTS) else ""


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files that it runs, so it needs no Jupyter, Playwright or Torch."""
    name = _name(collection_path)
    if config.option.markexpr == "gpu" and name and name != "." and not name.startswith("gpu"):
        return not runs_on_devices(name) or None
    return None


def _skip_for_an_extra(report, config):
    """On a GPU machine, a file or test that needs a package which is not there is skipped."""
    missing = report.failed and _MISSING_EXTRA.search(str(report.longrepr))
    if missing and config.option.markexpr == "gpu":
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"needs {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_for_an_extra((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_for_an_extra((yield), item.config)


def pytest_generate_tests(metafunc):
    if runs_on_devices(_name(metafunc.definition.path), metafunc.definition.name):
        on_cpu = pytest.param(None, id=pytest.HIDDEN_PARAM)
        metafunc.parametrize("default_device", [on_cpu, *GPUS], indirect=True)


@contextlib.contextmanager
def _cupy(kind):
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("CuPy is not installed")
    if kind == "stand-in":
        import cupy_stand_in

        with cupy_stand_in.installed() as machine:
            yield machine
    elif importlib.import_module("cupy").cuda.is_available():
        yield None
    else:
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True, scope="session")
def every_kernel_compiles_with_nvrtc():
    """The stand-in checks them in batches, and this is the last."""
    yield
    if kernels := sys.modules.get("cupy_stand_in.kernels"):
        kernels.check_with_nvrtc()


@pytest.fixture(autouse=True)
def default_device(request):
    """Runs the tests in `device_suites` once more for each kind of GPU, as the default device."""
    if getattr(request, "param", None) is None:
        yield "cpu"
        return
    with _cupy(request.param), wb.device("gpu:0"):
        yield "gpu:0"


@pytest.fixture(params=GPUS)
def gpu(request):
    """The name of a GPU: the stand-in's, and then a real one."""
    with _cupy(request.param):
        yield "gpu:0"


@pytest.fixture
def machine():
    """Puts the stand-in in CuPy's place, and gives its counters and switches."""
    with _cupy("stand-in") as machine:
        yield machine


@pytest.fixture
def memory_limit():
    """`wb.set_memory_limit`, undone after the test."""
    yield wb.set_memory_limit
    wb.set_memory_limit(None)
