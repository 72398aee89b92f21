"""A cached function follows everything that it reads, and says what changed."""

import dataclasses
import functools
import math
import random
import time
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_array_equal

import workbench as wb
from workbench import numpy as wnp

X = np.array([1.0, 2.0])

# Each is a cell that defines f, one that changes what f gives, and what the reason must mention.
CHANGES = [
    ("k = 2\ndef f(x): return k * x", "k = 5", "`k` changed from 2 to 5"),
    ("k = 0.0\ndef f(x): return 1 / (k * x)", "k = -0.0", "`k`"),
    ("k = 1\ndef f(x): return k * x.astype(int)", "k = 1.0", "`k`"),
    ("def g(x): return x\ndef f(x): return g(x)", "def g(x): return -x", "`g` was redefined"),
    ("k = 2\ndef g(x): return k * x\ndef f(x): return [g(x) for _ in 'a'][0]", "k = 3", "`k`"),
    ("def f(x): return abs(x)", "abs = np.negative", "`abs`"),
    ("d = {'a': [2]}\ndef f(x): return d['a'][0] * x", "d['a'][0] = 3", "d['a'][0]"),
    ("d = {}\ndef f(x): return d.get('a', 1) * x", "d['a'] = 3", "d"),
    ("s = [1]\ndef f(x): return sum(s) * x", "s.append(2)", "`s` went from 1 to 2"),
    ("s = {1}\ndef f(x): return len(s) * x", "s.add(2)", "`s`"),
    ("c = np.ones(2)\ndef f(x): return c * x", "c[0] = 7", "contents of `c`"),
    ("c = np.ones(4)[::2]\ndef f(x): return c.sum() * x", "c.base[2] = 7", "contents of `c`"),
    ("c = wb.array([1, 1])\ndef f(x): return c * x", "c = wb.array([2, 3])", "`c` was replaced"),
    ("c = pd.Series([1., 2])\ndef f(x): return x * c.values", "c.iloc[0] = 7", "contents of `c`"),
    ("c = csr(np.eye(2))\ndef f(x): return x @ c", "c.data[0] = 7", "contents of `c`"),
    ("o = types.SimpleNamespace(k=2)\ndef f(x): return o.k * x", "o.k = 3", "`o.k`"),
    ("o = types.SimpleNamespace()\ndef f(x): return getattr(o, 'k', 1) * x", "o.k = 3", "o"),
    ("class C: k = 2\no = C()\ndef f(x): return o.k * x", "C.k = 3", "`C.k`"),
    ("class C: k = 2\no = C()\ndef f(x): return o.k * x", "o.k = 3", "`o.k`"),
    ("class B: k = 2\nclass C(B): pass\no = C()\ndef f(x): return o.k * x", "C.k = 3", "`C.k`"),
    ("class C: __slots__ = 'k',\no = C(); o.k = 2\ndef f(x): return o.k * x", "o.k = 3", "`o.k`"),
    (
        "class C:\n @property\n def p(s): return s._k\no = C(); o._k = 2\ndef f(x): return o.p * x",
        "o._k = 3",
        "`o._k`",
    ),
    ("k = 2\nclass C:\n def __call__(s, x): return k * x\nf = C()", "k = 3", "`k`"),
    ("class C:\n def m(s, x): return s.k * x\no = C(); o.k = 2\nf = o.m", "o.k = 3", ".k`"),
    ("m = types.ModuleType('m'); m.k = 2\ndef f(x): return m.k * x", "m.k = 3", "`m.k`"),
    (
        "def make():\n k = 2\n def set():\n  nonlocal k; k = 3\n return (lambda x: k * x), set\n"
        "f, change = make()",
        "change()",
        "`k` changed from 2 to 3",
    ),
    ("p = np.poly1d([1, 0])\ndef f(x): return x * p(2)", "p[0] = 5", "`p."),
    (
        "k = 2\ng = functools.singledispatch(lambda n: k * n)\nf = lambda x: x * g(1)",
        "k = 3",
        "`k`",
    ),
    ("d = {'a': 2}; v = d.values()\ndef f(x): return sum(v) * x", "d['a'] = 3", "`v[0]`"),
    ("s = [2]\ndef f(x, s=s): return s[0] * x", "s[0] = 3", "[0]"),
    ("s = [2]\nf = functools.partial(lambda s, x: s[0] * x, s)", "s[0] = 3", "[0]"),
    ("k = 2\nf = wb.grad(lambda x: (k * x).sum())", "k = 3", "`k`"),
    ("k = 2\ng = wb.cached(lambda x: k * x)\ndef f(x): return g(x) + 1", "k = 3", "`k`"),
    ("k = 2\ng = wb.pause()(lambda x: k * x)\ndef f(x): return g(x) + 1", "k = 3", "`k`"),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("define", "change", "reason"), CHANGES)
def test_a_change_in_another_cell(define, change, reason):
    cells = {"np": np, "wb": wb, "pd": pd, "types": types, "functools": functools}
    cells |= {"csr": scipy.sparse.csr_array, "__name__": "__main__"}
    exec(define, cells)
    f = wb.cached(cells["f"])
    before = f(X)
    assert_array_equal(f(X), before)
    exec(change, cells)
    for _ in range(2):
        assert_array_equal(f(X), np.asarray(cells["f"](wb.array(X))), strict=True)
    info = f.cache_info()
    assert (info.hits, info.misses) == (2, 2)
    assert reason in info.reasons[0]


def test_what_needs_no_new_trace():
    w, table, scale = wb.variable([1.0, 1.0]), wb.array([1.0, 1.0]), 2.5
    row = table[:1]
    holder = types.SimpleNamespace(unused=[], w=w)
    f = wb.cached(lambda x: holder.w * x * table * scale + row)
    f(X)
    w -= 2
    table[0] = 3
    holder.unused.append(1)
    scale = float("2.5")
    assert_array_equal(f(X), [-4.5, -2])
    assert f.cache_info().misses == 1


def test_two_handles_on_one_value_part_ways():
    a = wb.array([1.0, 1.0])
    b = a.detach()
    f = wb.cached(lambda x: a * x + b)
    f(X)
    b += 10
    assert_array_equal(f(X), [12, 13])


def test_modes():
    f = wb.cached(lambda x: x * (2 if wb.is_training() else 1))
    assert_array_equal(f(X), X)
    with wb.train_mode():
        assert_array_equal(f(X), 2 * X)
    assert f.cache_info().reasons == ["the training mode changed from False to True"]


def test_a_captured_array_that_gains_a_history():
    w, buffer = wb.variable(3.0), wb.array([1.0])
    f = wb.cached(lambda: buffer * 2)
    with wb.record():
        f()
        buffer[0] = w
        f().backward()
    assert w.grad == 2


def test_cache_keys_follow_numpys_promotion():
    f = wb.cached(lambda x, k: x * k)
    for x in (np.array([1, 2]), np.float32([1, 2])):
        for k in (1, 1.0, True, np.float64(1), 1j, 0.1):
            assert_array_equal(f(x, k), x * k, strict=True)
    assert "argument `k` changed from int 1 to a float" in f.cache_info().reasons


def test_a_changing_float_needs_no_new_trace():
    def f(x, t, *, rate):
        step = -rate / 2 + t * t
        return np.clip(x * step, -t, 1) + np.exp(t).astype("f"), np.where(x > t, t, x), step

    cached = wb.cached(f)
    for t in (0.1, 1.5, -0.5):
        x = np.float32([1, 2])
        for found, expected in zip(cached(x, t, rate=t + 1), f(x, t, rate=t + 1), strict=True):
            assert type(found) is type(expected)
            assert_array_equal(found, expected, strict=True)
    assert cached.cache_info().misses == 1


@pytest.mark.parametrize("use", [math.sin, int, lambda t: t > 1, lambda t: len(f"{t}"), round])
def test_a_float_whose_value_python_needs(use):
    f = wb.cached(lambda x, t: x * use(t * 2))
    for t in (0.25, 1.0, 0.25):
        assert_array_equal(f(X, t), X * use(t * 2))
    assert f.cache_info().reasons == [
        "`t` changed from 0.25 to 1.0, and Python code uses its value"
    ]


def test_python_arithmetic_still_raises():
    f = wb.cached(lambda x, t: x * (1 / t))
    f(X, 1.0)
    with pytest.raises(ZeroDivisionError):
        f(X, 0.0)


@dataclasses.dataclass
class Model:
    gain: float

    @wb.cached
    def apply(self, x):
        return self.gain * x


def test_methods():
    first, second = Model(2.0), Model(3.0)
    assert_array_equal([first.apply(X), second.apply(X), first.apply(X)], [2 * X, 3 * X, 2 * X])
    first.gain = 5.0
    assert_array_equal(first.apply(X), 5 * X)
    assert first.apply.cache_info().reasons[-1] == "`self.gain` changed from 2.0 to 5.0"
    assert [node.op for node in second.apply.graph(X).nodes] == ["multiply"]


GENERATOR = np.random.default_rng(0)
FROZEN = scipy.stats.norm()
FROZEN.random_state = np.random.default_rng(1)
COUNTER = iter(range(10**9))


@pytest.mark.parametrize(
    "noise",
    [
        lambda: np.random.rand(2),
        lambda: wnp.random.rand(2),
        lambda: GENERATOR.normal(size=2),
        lambda: np.random.default_rng().normal(size=2),
        lambda: random.random(),
        lambda: FROZEN.rvs(2),
        lambda: time.perf_counter(),
        lambda: next(COUNTER),
    ],
)
def test_outside_randomness_stays_fresh(noise):
    f = wb.cached(lambda x: x + noise())
    with pytest.warns(wb.NotCachedWarning, match="runs eagerly"):
        assert len({f(X)[0] for _ in range(4)}) == 4


def test_python_state_changes_at_every_call():
    log, w = [], wb.variable(2.0)

    @wb.cached
    def f(x):
        log.append(x * w)
        return log[-1] * len(log)

    with pytest.warns(wb.NotCachedWarning, match="`log` went from"):
        for count in range(1, 5):
            with wb.record():
                y = f(X)
            y.backward()
            assert w.grad == 3 * count
    assert_array_equal(log[0] + 1, [3, 5])
    with pytest.raises(wb.GraphError, match="ran eagerly"):
        f.graph()


def test_lazy_setup_is_cached_from_the_second_call():
    memo = {}
    f = wb.cached(lambda x: x * memo.setdefault("k", 2))
    assert_array_equal([f(X) for _ in range(3)], [2 * X] * 3)
    assert f.cache_info().hits == 1


def test_printing_an_array_happens_at_every_call(capsys):
    f = wb.cached(lambda x: print(f"{x.sum():.0f}"))
    with pytest.warns(wb.NotCachedWarning, match="prints"):
        for scale in (1, 2, 3):
            f(scale * X)
    assert capsys.readouterr().out.split() == ["3", "6", "9"]


FLAG = wb.array([1.0])


@pytest.mark.parametrize(
    ("f", "way_out"),
    [
        (lambda x: x if x.sum() > 0 else -x, "wb.cond"),
        (lambda x: x if FLAG else -x, "wb.cond"),
        (lambda x: x * x.sum().item(), "outside"),
        (lambda x: x * FLAG.numpy(), "workbench import numpy"),
        (lambda x: x[: np.argmax(x)], "slice bounds"),
        (lambda x: x * np.allclose(x, 1), "wb.cond"),
    ],
)
def test_values_that_would_be_baked_in(f, way_out):
    with pytest.raises(wb.TraceError, match=f"(?s){way_out}.*test_staleness.py"):
        wb.cached(f)(X)
    assert_array_equal(FLAG + 1, [2])


def test_a_changed_container_argument():
    with pytest.raises(wb.TraceError, match="list or dict"):
        wb.cached(lambda state: state.update(h=state["h"] + 1))({"h": X})


def test_a_new_attribute_is_stored_at_every_call():
    class Layer:
        @wb.cached
        def forward(self, x):
            self.last = x * 2
            return x

    layer = Layer()
    with pytest.warns(wb.NotCachedWarning, match="self.last"):
        for scale in (1, 2, 3):
            layer.forward(scale * X)
            assert_array_equal(layer.last, 2 * scale * X)


@pytest.mark.filterwarnings("ignore::workbench.NotCachedWarning")
@pytest.mark.parametrize("signs", [(1, -1, 1), (-1, 1, -1)])
def test_an_error_that_the_function_handles(signs):
    def f(matrix):
        noise = wb.random.normal()
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return noise
        return noise + 1

    runs = []
    for g in (f, wb.cached(f)):
        wb.random.seed(0)
        runs.append([float(g(sign * np.eye(2))) for sign in signs])
    assert runs[0] == runs[1]


def test_a_refusal_that_the_function_swallows():
    def f(x):
        try:
            return x * float(x[0])
        except TypeError:
            return x

    with pytest.raises(wb.TraceError):
        wb.cached(f)(X)


def test_the_same_array_given_twice():
    a, b = wb.variable(1.0), wb.variable(2.0)

    def f(u, v):
        with wb.record():
            y = u * v * v * b
        return [*wb.gradients(y, [u, v]), u is v]

    cached = wb.cached(f)
    for pair in [(a, wb.variable(3.0)), (a, a), (a, b), (a, a), (a, wb.variable(4.0))]:
        assert cached(*pair) == f(*pair)


def test_a_written_argument_that_is_also_captured():
    z = X.copy()

    @wb.cached
    def f(x):
        x *= 2
        return x + z

    with pytest.raises(wb.TraceError, match="two ways"):
        f(z)
    f(X.copy())
    assert_array_equal(f(z), 4 * X)


def test_a_test_for_numpys_types():
    f = wb.cached(lambda x: x if isinstance(x, np.ndarray) else -x)
    assert_array_equal(f(X), X)


def test_a_file_that_is_read(tmp_path):
    path = tmp_path / "k"
    f = wb.cached(lambda x: x * float(path.read_text()))
    with pytest.warns(wb.NotCachedWarning):
        for k in (2, 5, 7):
            path.write_text(str(k))
            assert_array_equal(f(X), k * X)


def test_a_counter_that_retraces_every_call():
    f = wb.cached(lambda x, step: x * step)
    with pytest.warns(wb.NotCachedWarning, match="`step` changed"):
        for step in range(100):
            f(X, step)
