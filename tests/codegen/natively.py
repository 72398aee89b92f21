"""Running a function as machine code, for each kind of processor, and being sure that it did."""

import platform

import numpy as np
import pytest
from numeric import plain, results_of
from numpy.testing import assert_allclose

import workbench as wb
from workbench.codegen.cpu import machine
from workbench.codegen.cpu.machine import Target
from workbench.codegen.statements import Callback

HOST = machine.host()
TARGETS = {"host": HOST}
if platform.machine() in ("x86_64", "AMD64"):
    TARGETS["baseline"] = Target(HOST.triple, "x86-64", "")
    if HOST.has("avx2"):
        TARGETS["avx2"] = Target(HOST.triple, "x86-64-v3", "+avx2,+fma")
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setattr(machine, "host", lambda: TARGETS[request.param])
    return TARGETS[request.param]


def runners_of(cached):
    return cached.last_entry.program.plan().runners


def left_to_numpy(cached):
    """The ops of its last call that machine code did not compute."""
    plan = cached.last_entry.program.plan()
    ops = [x.op for x in plan.steps.nodes if x.op != "native" and not x.primitive.view]
    for runner in plan.runners:
        ops += ["declined"] * runner.declined
        requests = runner.latest.listing.requests if runner.latest else ()
        ops += [each.node.op for each in requests if type(each) is Callback]
    return ops


def compiled(function, *args, allow=()):
    """The results of the second call, which is the first to run machine code."""
    cached = wb.cached(function)
    with np.errstate(all="ignore"):
        cached(*args)
        results = cached(*args)
    assert cached.cache_info().hits == 1
    assert set(left_to_numpy(cached)) <= set(allow), left_to_numpy(cached)
    return results


def assert_close(found, expected, tolerance=None):
    for ours, theirs in zip(results_of(found), results_of(expected), strict=True):
        ours, theirs = plain(ours), plain(theirs)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        rtol = tolerance or (3e-5 if theirs.itemsize == 4 else 1e-12)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        assert_allclose(ours, theirs, rtol, rtol * scale, strict=True)
