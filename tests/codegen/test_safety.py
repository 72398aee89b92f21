"""No input crashes generated code, and what it takes is given back."""

import gc
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from codegen.natively import assert_close, left_to_numpy, runners_of

import workbench as wb
from workbench.cached.op import MOST_SIGNATURES
from workbench.codegen.cpu import machine

X = np.random.default_rng(0).standard_normal((6, 9))


def f(x):
    return np.tanh(x @ x.T).sum(0), x * 2


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = {
    "unaligned": unaligned(X),
    "read-only": np.frombuffer(X.tobytes()).reshape(X.shape),
    "backwards": X[::-1, ::-1],
    "gaps": np.repeat(X, 3, 1)[:, ::3],
    "fortran": np.asfortranarray(X),
    "broadcast": np.broadcast_to(X[0], X.shape),
    "windows": np.lib.stride_tricks.sliding_window_view(X.ravel()[:14], 9),
    "field": np.array([[(x, 1) for x in row] for row in X], "f8,i1")["f0"],
    "unpickled": pickle.loads(pickle.dumps(X)),
    "swapped": X.astype(">f8"),
}


def test_one_plan_takes_every_layout():
    cached = wb.cached(f)
    cached(X)
    plan = cached.last_entry.program.plan()
    for x in [*LAYOUTS.values(), X] * 2:
        assert_close(plan.run(x), f(x))
    assert plan.runners[0].declined == 2  # the swapped bytes
    assert_close(plan.run(X[:2, :5]), f(X[:2, :5]))


@pytest.mark.parametrize("name", LAYOUTS)
def test_arguments_in_any_layout(name):
    cached, x = wb.cached(f), LAYOUTS[name]
    before = x.copy()
    for _ in range(3):
        assert_close(cached(x), f(x))
    assert (x == before).all()


def write_at(x, i):
    x = x * 2
    x[i, i] = 1
    return x


def in_a_loop(x, i):
    return wb.foreach(lambda at, total: (None, total + x[at]), i, x[0])[1]


@pytest.mark.parametrize(
    "function", [lambda x, i: x[i] * 2, lambda x, i: x[:, i[1]] * 2, write_at, in_a_loop]
)
@pytest.mark.parametrize("bad", [9, -10, 2**62, -(2**63)])
def test_an_index_out_of_range_raises(function, bad):
    cached, good = wb.cached(function), np.array([5, -6])
    for _ in range(2):
        assert_close(cached(X, good), function(X, good))
    assert not left_to_numpy(cached)
    with pytest.raises(IndexError, match="out of bounds"):
        cached(X, np.array([0, bad]))
    assert_close(cached(X, good), function(X, good))


@pytest.mark.parametrize("bad", [-1, 9])
def test_a_bad_label_raises(bad):
    cached = wb.cached(wb.nn.cross_entropy)
    cached(X, np.arange(6)), cached(X, np.arange(6))
    with pytest.raises(ValueError, match="There are 9 classes"):
        cached(X, np.array([0, 1, 2, 3, 4, bad]))


def test_an_error_in_an_op_that_numpy_runs_reaches_the_caller():
    cached = wb.cached(lambda a: np.linalg.inv(a * 2) + 1)
    cached(np.eye(2)), cached(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        cached(np.ones((2, 2)))


def test_rare_values_are_left_to_numpy():
    cached = wb.cached(lambda x: (wb.nn.layer_norm(x), x.astype(np.int32)))
    cached(X), cached(X)
    with np.errstate(all="ignore"):
        assert_close(cached(X * 1e300), cached.__wrapped__(X * 1e300))
    assert left_to_numpy(cached) == ["declined"]


def test_numpy_still_raises_where_it_is_asked_to():
    cached = wb.cached(lambda x: np.log(x) + 1)
    cached(abs(X)), cached(abs(X))
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        cached(X)


def test_results_are_new_arrays():
    cached = wb.cached(lambda x: (x + 1, x + 1, (x + 1).T, x * 1))
    results = [each for _ in range(3) for each in cached(X)[:2]]
    assert not any(
        np.shares_memory(a, b) for at, a in enumerate(results) for b in [X, *results[:at]]
    )


def large(x):
    return (np.sin(x) @ x.T).sum(0) + np.exp(x).sum()


def test_threads_share_one_program_and_get_the_same_bits():
    cached, xs = wb.cached(large), list(np.random.default_rng(0).standard_normal((8, 200, 300)))
    cached(xs[0])
    alone = list(map(cached, xs))
    assert runners_of(cached)[0].latest.listing.is_parallel
    assert_close(alone, list(map(large, xs)))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(cached, xs * 10)), alone * 10)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_needs_no_threads():
    cached, x = wb.cached(large), np.ones((200, 300))
    cached(x)
    expected = cached(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((cached(x) != expected).any()))
    )
    child.start()
    child.join(20)
    assert child.exitcode == 0


def test_free_and_eviction_release_machine_code():
    def loaded():
        gc.collect()
        return machine.loaded_count()

    cached = wb.cached(lambda x: x * 1.2345 + 1)
    wb.cached(f)(X), cached(X), cached(X), cached.free()
    before = loaded()
    for size in range(1, MOST_SIGNATURES + 10):
        cached(np.ones(size)), cached(np.ones(size))
    assert loaded() == before + MOST_SIGNATURES
    cached.free()
    assert machine.loaded_count() == before


def test_native_false_never_loads_llvm_and_native_code_lets_python_exit():
    script = """if 1:
        import sys, numpy as np, workbench as wb
        def f(xs):
            return wb.foreach(lambda x, s: (None, s + x), xs[:5000], 0.0)[1] + np.sin(xs).sum()
        for native in (False, True):
            cached = wb.cached(wb.grad(f), native=native)
            cached(np.ones(10**6)), cached(np.ones(10**6))
            assert ("llvmlite" in sys.modules) == native
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_code_loads_when_free_addresses_are_far_apart():
    script = """if 1:
        import mmap, numpy as np, workbench as wb
        kept = []
        for n in range(12):
            kept.append([mmap.mmap(-1, 4096) for _ in range(3000)])  # fill the gaps
            with mmap.mmap(-1, 4096):  # and leave one, 3 GB from the next
                kept.append(mmap.mmap(-1, 3 << 30, prot=0))
            f = wb.cached(lambda x: np.tanh(x * n) + np.exp(x))
            assert np.allclose(f(np.ones(9)), f(np.ones(9)))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
