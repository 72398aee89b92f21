"""Each CuPy name and keyword in the source, against the installed package.

Names that are looked up as the program runs are checked by the stand-in, which has only CuPy's.
"""

import ast
import inspect
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench

pytest.importorskip("cupy")

from cupy_stand_in.signatures import signature_of

from workbench.core.gpu import draws, runtime

ROOT = Path(workbench.__file__).parents[1]
FILES = [
    f
    for folder in ("workbench", "extensions", "benchmarks")
    for f in ROOT.glob(f"{folder}/**/*.py")
]
# These call their argument at the given position with the arguments after it.
FORWARDING = {"launch": 0, "run": 1, "elementwise": 0}


def real_object(node):
    """What an expression such as `modules.cupy.linalg.solve` names, or None if it is not CuPy's."""
    names = ast.unparse(node).removeprefix("runtime.").split(".")
    if names[0] == "cupy":
        names.insert(0, "modules")
    if names[0] != "modules" or len(names) < 2 or not all(map(str.isidentifier, names)):
        return None
    found = type(runtime.modules)()
    for name in names[1:]:
        found = getattr(found, name)
    return found


def test_names_and_keywords():
    names = calls = 0
    for file in FILES:
        if "cupy" not in (text := file.read_text()):
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute):
                names += real_object(node) is not None
            if not isinstance(node, ast.Call):
                continue
            function, args = node.func, node.args
            if (at := FORWARDING.get(ast.unparse(function))) is not None and len(args) > at:
                function, args = args[at], args[at + 1 :]
            found = real_object(function)
            is_documented = found is not None and (
                inspect.isfunction(found)
                or f"{getattr(found, '__name__', '?')}(" in (found.__doc__ or "").split("\n")[0]
            )
            if is_documented and not inspect.isclass(found) and not hasattr(found, "nin"):
                positional = [each for each in args if not isinstance(each, ast.Starred)]
                keywords = {each.arg: None for each in node.keywords if each.arg}
                signature_of(found).bind_partial(*positional, **keywords)
                calls += 1
    assert names > 80
    assert calls > 15


def test_members_of_cupys_objects():
    import cupy

    for owner, members in {
        cupy.ndarray: "data flags device base __dlpack__ __dlpack_device__",
        cupy.cuda.MemoryPointer: "mem",
        cupy.cuda.Device: "id mem_info",
        cupy.cuda.Stream.null: "ptr synchronize",
        cupy.cuda.runtime.PointerAttributes: "device",
        runtime.modules.sparse.csr_matrix: "get toarray tocsr astype copy T __matmul__",
    }.items():
        assert [name for name in members.split() if not hasattr(owner, name)] == []
    signature_of(cupy.ndarray.get).bind(None, order="A")
    signature_of(cupy.random.RandomState.__init__).bind(None, 0, draws._PHILOX)
    for method in ("random_sample", "standard_normal"):
        assert [*signature_of(getattr(cupy.random.RandomState, method)).parameters][1:] == [
            "size",
            "dtype",
        ]


def test_members_that_launch_generated_code():
    import cupy

    for owner, members in {
        cupy.cuda.Device: "compute_capability synchronize __enter__",
        cupy.cuda.MemoryPointer: "ptr",
        cupy.cuda.Module: "load get_function",
        cupy.cuda.Stream: "done begin_capture end_capture",
        cupy.cuda.Event: "record synchronize",
    }.items():
        assert [name for name in members.split() if not hasattr(owner, name)] == []
    signature_of(cupy.cuda.Stream.__init__).bind(None, non_blocking=True)
    for method in (cupy.cuda.Stream.begin_capture, cupy.cuda.Graph.launch, cupy.cuda.Event.record):
        signature_of(method).bind(None)
    # A kernel's signature is not written down, but its arguments are checked before all else.
    kernel = cupy.cuda.Function.__new__(cupy.cuda.Function)
    with pytest.raises(TypeError, match=r"Unsupported type .*object"):
        kernel((1,), (1,), (np.uint64(1), np.int64(1), object()), stream=SimpleNamespace(ptr=0))
    for error in (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError):
        assert issubclass(error, RuntimeError)
