"""How generated kernels are launched: graphs, streams, waits, errors, and what is given back."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from codegen.natively import assert_close, runners_of
from codegen.on_gpus import executable_of, launched, left_to_cupy, on
from codegen.test_loops import scan
from codegen.test_safety import X, in_a_loop, write_at
from numeric import plain

import workbench as wb
from workbench.cached.op import MOST_SIGNATURES
from workbench.codegen.cuda import compiler, executable, nests, ranges, streams
from workbench.core.gpu.runtime import modules
from workbench.inspect.traced.machine import machine_report
from workbench.inspect.traced.parts import parts_of_entry


def f(x):
    return np.tanh(x @ x.T).sum(0), x * 2


def warmed(function, *args, **flags):
    cached = wb.cached(function, **flags)
    cached(*args), cached(*args)
    return cached


def report_of(cached):
    """What the view's Machine code tab is given."""
    return machine_report(parts_of_entry(cached.last_entry)[0])


def test_a_static_call_is_one_graph_with_no_copy_or_wait(machine, monkeypatch):
    monkeypatch.setattr(nests, "SMALL", 0)  # so that each step is launched

    def loss(w, xs, rate):
        return scan(lambda x, s: (np.tanh(s[1] @ w + x), s[0] * rate), xs, (xs[0], xs[1]))[0].sum()

    rng = np.random.default_rng(0)
    cached = wb.cached(wb.grad(loss))
    for rate in (0.5, 0.25, 0.75, 2.0):
        w, xs = rng.standard_normal((4, 4)), rng.standard_normal((30, 3, 4))
        args = on("gpu:0", (w, xs))
        with machine.counting() as counts:
            found = cached(*args, rate)
        assert_close(found, wb.grad(loss)(w, xs, rate), 1e-9)
    assert counts["kernels"] > 90
    assert (counts["launches"], counts["graphs"]) == (2, 1)  # the other says where the arrays are
    assert counts["waits"] == counts["uploads"] == 0


def test_graphs_are_captured_between_large_products(gpu, monkeypatch):
    monkeypatch.setattr("workbench.codegen.products.CUBLAS_FROM", 100)

    def chain(x):
        return np.exp(np.tanh(np.sin(x) @ x.T) @ x)

    cached = warmed(chain, on(gpu, X))
    assert_close(cached(on(gpu, X / 2)), chain(X / 2))
    assert left_to_cupy(cached) == ["matmul"] * 2 and executable_of(cached).graph_count == 3


def test_other_ops_run_through_cupy_in_the_same_plan(gpu):
    def solved(a):
        return np.sort(np.linalg.solve(a @ a.T + np.eye(6), np.tanh(a))[::-1] * 2, 0)[:, ::-2] + 1

    assert_close(launched(gpu, solved, X, allow=["solve", "sort", "argsort"]), solved(X))


def refuse(*_args):
    raise modules.cupy.cuda.runtime.CUDARuntimeError(900)


def forget_the_last_kernel(graph, stream=None):
    for work in graph.work[:-1]:
        work()


@pytest.mark.parametrize(
    ("member", "fault", "reason"),
    [
        (
            "Stream.begin_capture",
            refuse,
            "capturing them failed (cudaErrorStreamCaptureUnsupported",
        ),
        ("Graph.launch", refuse, "capturing them failed"),
        ("Graph.launch", forget_the_last_kernel, "disagreed with plain launches"),
        ("Graph.launch", lambda *_: None, "disagreed with plain launches"),
    ],
)
def test_plain_launches_are_kept_if_a_graph_fails(machine, monkeypatch, member, fault, reason):
    monkeypatch.setattr(f"cupy_stand_in.streams.{member}", fault)
    cached = wb.cached(f)
    for x in (X, X / 2, X / 3, X / 4):
        assert_close(cached(on("gpu:0", x)), f(x))
    assert not left_to_cupy(cached)
    (notice,) = report_of(cached)["notices"]
    assert notice.startswith("Kernels are launched one by one") and reason in notice


def test_long_walks_and_static_alloc_off_are_not_captured(gpu, monkeypatch):
    monkeypatch.setattr(executable, "MOST_RECORDED", 1)
    for flags, reason in [({}, "more than 1 of them"), ({"static_alloc": False}, "static_alloc")]:
        cached = warmed(f, on(gpu, X), **flags)
        assert_close(cached(on(gpu, X / 2)), f(X / 2))
        assert reason in executable_of(cached).why_plain and not executable_of(cached).graph_count


def test_the_view_has_each_kernels_source_and_time(gpu):
    def g(w, xs):
        return np.sort(scan(lambda x, h: np.tanh(h @ w + x), xs, xs[0]) @ w) * 2

    args = on(gpu, (np.eye(4), np.ones((30, 2, 4))))
    cached = wb.cached(g)
    cached(*args)
    before = report_of(cached)
    assert before["notices"] == ["Call it again, and this code is compiled and can be timed."]
    cached(*args)
    report = report_of(cached)
    assert (report["language"], report["notices"]) == ("CUDA C", ["Kernels replay as CUDA graphs."])
    by_kind = {each["kind"]: each for each in report["pieces"]}
    assert by_kind.keys() == {"Region", "Loop", "Product", "CuPy"}
    assert by_kind["Loop"]["detail"] == "30 steps in one kernel"
    assert "__global__" in by_kind["Loop"]["code"] and "tanh(" in by_kind["Loop"]["code"]
    assert all(each["seconds"] > 0 and each["runs"] == 1 for each in report["pieces"])


def test_the_view_times_a_call_whose_inputs_are_gone(gpu):
    cached = warmed(lambda x: np.log(x).sum(), on(gpu, np.ones(50_000)))
    gc.collect()
    assert report_of(cached)["seconds"] > 0


@pytest.mark.parametrize(
    "function", [lambda x, i: x[i] * 2, lambda x, i: x[:, i[1]] * 2, write_at, in_a_loop]
)
def test_an_index_out_of_range_raises(gpu, function):
    good = np.array([5, -6])
    cached = warmed(function, *on(gpu, (X, good)))
    assert not left_to_cupy(cached)
    for bad in (9, -10, 2**62, -(2**63)):
        uploaded = on(gpu, np.array([0, bad]))
        for index in (uploaded, uploaded + 0):  # the host knows the range of only the first
            with pytest.raises(IndexError, match="out of bounds"):
                cached(on(gpu, X), index)
    assert_close(cached(on(gpu, X), on(gpu, good) + 0), function(X, good))


@pytest.mark.parametrize(
    "derive", [lambda i: i * 2, lambda i: i + 3, lambda i: -i - 4, lambda i: i % 7 + 3, np.sum]
)
def test_an_index_that_arithmetic_takes_out_of_range_raises(gpu, derive):
    cached = warmed(lambda x, i: x[derive(i)] * 2, *on(gpu, (X, np.zeros(3, int))))
    with pytest.raises(IndexError, match="out of bounds"):
        cached(*on(gpu, (X, np.array([3, 0, 3]))))


def test_only_an_index_of_unknown_range_costs_a_wait(machine):
    def picked(x, i):
        return x[i] * x[i * -1 - 1] + x[x.argmax(0)[:2]]

    x, known = on("gpu:0", (X, np.array([5, -6])))
    cached = warmed(picked, x, known)
    for index, waits in [(known, 0), (known + 0, 1)]:
        with machine.counting() as counts:
            found = cached(x, index)
        assert (counts["waits"], counts["bytes_down"]) == (waits, waits)
        assert_close(found, picked(X, np.array([5, -6])))


def test_batches_within_a_range_that_was_safe_need_no_new_proof(machine, monkeypatch):
    x = on("gpu:0", X)
    cached = warmed(lambda x, i: x[i] * 2, x, on("gpu:0", np.array([0, 3])))
    cached(x, on("gpu:0", np.array([2, 5])))
    monkeypatch.setattr(ranges, "Ranges", lambda *_: pytest.fail("It was proved again."))
    for index in np.array([[1, 4], [0, 5], [3, 3]]):
        assert_close(cached(x, on("gpu:0", index)), X[index] * 2)


def test_a_bad_index_does_not_make_a_loop_endless(gpu):
    def follow(links):
        return wb.while_loop(lambda i: i != 2, lambda i: (None, (links[i],)), (links[0],))[1][0]

    cached = warmed(follow, on(gpu, np.array([1, 2, 0])))
    with pytest.raises(IndexError, match="out of bounds"):
        cached(on(gpu, np.array([7, 2, 0])))


def test_errors_of_labels_solvers_and_memory_reach_the_caller(machine):
    loss = warmed(wb.nn.cross_entropy, *on("gpu:0", (X, np.arange(6))))
    for bad in (-1, 9):
        with pytest.raises(ValueError, match="There are 9 classes"):
            loss(*on("gpu:0", (X, np.array([0, 1, 2, 3, 4, bad]))))
    inverse = warmed(lambda a: np.linalg.inv(a * 2) + 1, on("gpu:0", np.eye(2)))
    with pytest.raises(np.linalg.LinAlgError):
        inverse(on("gpu:0", np.ones((2, 2))))
    x = on("gpu:0", X)
    cached = warmed(f, x)
    machine.largest_allocation = 100
    with pytest.raises(wb.DeviceMemoryError, match="run out of memory"):
        cached(x)
    machine.reset()
    assert_close(cached(x), f(X))


def test_values_stay_on_the_devices_that_eager_code_has_them_on(gpu):
    def step(x, rate):
        (count, total), slower = scan(lambda row, s: (s[0] + 1, s[1] + row), x, (0, x[0])), rate / 2
        return total * slower, slower, count * 2

    cached, args = wb.cached(step), (on(gpu, X), wb.array(0.5))
    for _ in range(3):
        found = cached(*args)
        assert [each.device for each in found] == [gpu, "cpu", "cpu"]
        assert_close(found, [(X.sum(0) + X[0]) / 4, np.float64(0.25), np.int64(12)])
    assert not left_to_cupy(cached)


def test_each_gpu_runs_its_own_code(machine):
    assert_close(launched("gpu:1", f, X), f(X))

    def across(x):
        return np.sin(x).to("gpu:1") * 2 + 1

    cached = warmed(across, on("gpu:0", X))
    found = cached(on("gpu:0", X))
    assert found.device == "gpu:1"
    assert_close(found, np.sin(X) * 2 + 1)
    assert [each.latest.device for each in runners_of(cached)] == ["gpu:0", "gpu:1"]


def test_one_plan_takes_every_layout(gpu):
    plan = warmed(f, on(gpu, X)).last_entry.program.plan()
    x, wide = on(gpu, (X, np.repeat(X, 6, 1)))
    views = [x[::-1, ::-1], x.T.copy().T, np.broadcast_to(x[0], X.shape), (x * 1j).imag]
    for each in [*views, *[wide[:, :: 2 + n][:, :9] for n in range(4)], x] * 2:
        assert_close([y.get() for y in plan.run(each._value)], f(plain(each)))
    assert not plan.runners[0].declined


def test_results_are_new_arrays(gpu):
    cached = warmed(f, on(gpu, X))
    scales = [1, 2, 3]
    assert_close([cached(on(gpu, X * n)) for n in scales], [f(X * n) for n in scales])


def test_threads_and_streams_call_at_once(gpu):
    xs = list(np.random.default_rng(0).standard_normal((2 * streams.MOST_STREAMS + 4, 6, 9)))
    cached = warmed(f, on(gpu, X))

    def call(at):
        kinds = [{"null": True}, {"ptds": True}, {"non_blocking": True}, {}]
        with modules.cupy.cuda.Stream(**kinds[at % 4]):
            return [list(map(plain, cached(on(gpu, xs[at] * n)))) for n in range(4)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(call, range(len(xs))))
    assert_close(found, [[f(x * n) for n in range(4)] for x in xs])


def test_each_stream_has_its_own_launches_and_workspace(machine):
    x = on("gpu:0", X)
    cached, spaces = warmed(f, x), []
    for stream in (modules.cupy.cuda.Stream(), modules.cupy.cuda.Stream()):
        with stream:
            cached(x)
            with machine.counting() as counts:
                cached(x)
            spaces += executable_of(cached)._streams.idle_here()
        assert counts[f"on stream {stream.ptr}"] == counts["launches"] == 2
    assert len({each.memory.data.ptr for each in spaces}) == 2


def test_free_and_eviction_release_code_and_memory(machine):
    from cupy_stand_in.kernels import loaded

    def count():
        gc.collect()
        return len(loaded)

    before, cached = count(), wb.cached(lambda x: (x * 1.2345).sum() + 1)
    for size in range(2, MOST_SIGNATURES + 6):
        x = on("gpu:0", np.ones(size))
        cached(x), cached(x)
    assert count() == before + MOST_SIGNATURES
    with modules.cupy.cuda.Stream() as busy:
        cached(x)
        memory = weakref.ref(executable_of(cached)._streams.idle_here()[0].memory)
    busy.done = False
    with machine.counting() as counts:
        cached.free()
        assert count() == before and memory() is None
    assert counts["waits"] == 1  # for the stream that might still be running the code


def test_native_false_generates_nothing(machine, monkeypatch):
    monkeypatch.setattr(compiler, "load", lambda *_: pytest.fail("It compiled."))

    def total(xs):
        return scan(lambda x, s: s + np.sin(x), xs, xs[0] * 0)

    xs = np.ones(5)
    cached = warmed(wb.grad(total), on("gpu:0", xs), native=False)
    assert_close(cached(on("gpu:0", xs)), np.cos(xs))
    assert not runners_of(cached) and not machine.counts["kernels"]


def test_the_first_call_of_a_long_loop_is_a_kernel_too(machine):
    def decay(rate, xs):
        return scan(lambda x, h: h * rate + x, xs, rate * 0)

    xs, powers = np.cos(np.arange(3000.0)), np.arange(100)
    found = wb.cached(wb.value_and_grad(decay))(*on("gpu:0", (np.array(0.5), xs)))
    last = xs[:-101:-1]
    assert_close(found, [last @ 0.5**powers, last @ (powers * 0.5 ** (powers - 1))])
    assert machine.counts["launches"] < 100


def test_a_gpu_that_nvrtc_cannot_serve_keeps_cupy_and_says_so(machine, monkeypatch):
    monkeypatch.setattr(modules.cupy.cuda.Device, "compute_capability", "30")
    cached = warmed(f, on("gpu:0", X))
    assert_close(cached(on("gpu:0", X)), f(X))
    assert report_of(cached)["notices"] == [
        "CuPy runs 5 ops: this GPU is too old for the installed NVRTC."
    ]


def test_the_real_nvrtc_neither_flushes_nor_contracts():
    pytest.importorskip("cupy")
    source = 'extern "C" __global__ void f(float* x) { x[0] = x[1] * x[2] + x[3] / sqrtf(x[4]); }'
    assert compiler.compiled(source, 90).startswith(b"\x7fELF")
    ptx = compiler.compiled(source, 999).decode()  # a GPU that is newer than NVRTC
    assert all(f"{each}.rn.f32" in ptx for each in ("mul", "add", "div", "sqrt"))
    assert "ftz" not in ptx and "fma" not in ptx
    with pytest.raises(compiler.Unsupported, match=r'(?s)NVRTC could not.*"y" is undefined'):
        compiler.compiled(source.replace("x[1]", "y"), 90)
