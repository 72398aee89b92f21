import numpy as np
import pytest
import scipy.sparse

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def diagnosed(f, *args):
    variables = [wb.variable(each, name=name) for each, name in zip(args, "xyz", strict=False)]
    with wb.record() as tape:
        loss = np.sum(f(*variables))
    loss.backward()
    return wb.diagnose(tape)


def brief(findings):
    return [(each.kind, each.phase, each.node.op, each.element) for each in findings]


def walk(x):
    total = 0.0
    for t in range(30):
        distance = np.sqrt((x - t) ** 2)
        total = total + np.tanh(distance)
    return total


@pytest.mark.parametrize("wrap", [lambda f: f, wb.cached], ids=["eager", "cached"])
class TestEagerAndCached:
    def test_sqrt_of_zero_at_step_17(self, wrap):
        (finding,) = diagnosed(wrap(walk), [0.5, 17.0])
        assert brief([finding]) == [("inf", "backward", "sqrt", (1,))]
        assert finding.iteration == finding.node.iteration == (17,)
        for part in ("iteration 17", "np.sqrt((x - t) ** 2)", "[1]", "is 0", "`x`", "Remedy"):
            assert part in finding.message
        assert (finding.outer is not None and finding.outer.is_cached_call) == (wrap is wb.cached)
        assert finding.spread[-1].name == "x"

    @pytest.mark.parametrize(
        ("f", "x", "expected"),
        [
            (lambda x: np.log(x) * 2, [1.0, -3.0], ("nan", "forward", "log", (1,))),
            (lambda x: x * np.log(x), [0.0, 1.0], ("inf", "forward", "log", (0,))),
            (lambda x: np.exp(x) / np.exp(x).sum(), [1.0, 1e3], ("inf", "forward", "exp", (1,))),
            (lambda x: 1 / (1 + np.exp(-x)), [1.0, -1e3], ("inf", "forward", "exp", (1,))),
            (lambda x: np.arccos(x), [0.0, 1.0], ("inf", "backward", "arccos", (1,))),
            (lambda x: np.sqrt(x) ** 2, [0.0, 1.0], ("nan", "backward", "sqrt", (0,))),
            (lambda x: x.sum(), [1e308, 1e308], ("inf", "forward", "sum", ())),
            (lambda x: x * np.array([1, np.nan]), [1.0, 2], ("nan", "forward", "multiply", (1,))),
            (lambda x: x * 2, [1.0, np.inf], ("inf", "forward", "variable", (1,))),
            (lambda x: x.astype(np.float32), [1.0, 1e50], ("inf", "forward", "astype", (1,))),
            (lambda x: np.std(x, ddof=1), [1.0], ("nan", "forward", "std", ())),
            (lambda x: (x - x.mean()) / np.std(x), [2.0, 2], ("nan", "forward", "divide", (0,))),
            (lambda x: np.log(x)[1:], [-1.0, 2, -3], ("nan", "forward", "log", (2,))),
            (
                lambda x: np.log(x).T.ravel()[2:],
                [[-1.0, 1], [2, -1]],
                ("nan", "forward", "log", (1, 1)),
            ),
        ],
    )
    def test_the_first_cause(self, wrap, f, x, expected):
        assert set(brief(diagnosed(wrap(f), x))) == {expected}

    @pytest.mark.parametrize(
        "f",
        [
            lambda x: np.where(x > 0, np.sqrt(x), 2 * x),
            lambda x: np.where(x > 0, x * np.log(x), 0),
            lambda x: np.sqrt(np.maximum(x - 1, 0)),
            lambda x: wb.nn.softmax(x + np.array([0, -np.inf, 0])) * np.arange(3),
            lambda x: np.exp(np.where(x > 0, x, -np.inf)),
            lambda x: np.clip(x, -np.inf, 1),
            lambda x: np.nansum(x + np.array([1, np.nan, 2])),
        ],
    )
    def test_harmless_ones_are_no_cause_even_beside_a_real_one(self, wrap, f):
        assert diagnosed(wrap(f), [-1.0, 0.0, 4.0]) == []
        found = diagnosed(wrap(lambda x: np.sum(f(x)) + np.arcsin(x / 2)), [-1.0, 0.0, 4.0])
        assert brief(found) == [("nan", "forward", "arcsin", (2,))]
        found = diagnosed(wrap(lambda x: np.sum(f(x)) + np.cbrt(x)), [-1.0, 0.0, 4.0])
        assert brief(found) == [("inf", "backward", "cbrt", (1,))]

    def test_a_nan_that_passes_a_mask(self, wrap):
        mask = np.triu(np.full((3, 3), -np.inf), 1)
        attend = wrap(lambda s: wb.nn.softmax(s + mask))
        found = diagnosed(lambda x: attend(np.log(x)), [[1, 1, 1], [1, 1, 1], [1, -1, 1]])
        assert brief(found) == [("nan", "forward", "log", (2, 1))]
        assert found[0].outer is None


def test_the_spread_leaves_out_what_stayed_finite():
    (finding,) = diagnosed(lambda x: np.tanh(np.log(x)) + np.sin(x), [-1.0])
    assert [node.op for node in finding.spread] == ["log", "tanh", "add", "sum"]


def test_a_mask_that_leaves_a_row_empty_does_harm():
    def attend(x):
        scores = x + np.array([[0, -np.inf], [-np.inf, -np.inf]])
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    (finding,) = diagnosed(attend, np.ones((2, 2)))
    assert (finding.node.name, finding.element) == ("scores", (1, 0))
    assert "becomes NaN in `subtract`" in finding.message


def test_missing_data_that_is_masked_too_late():
    data = np.array([[1.0, 2.0], [np.nan, 3.0]])
    (finding,) = diagnosed(lambda x: (data @ x)[:1], [1.0, 1.0])
    assert brief([finding]) == [("nan", "forward", "matmul", (1, 0))]
    assert "from outside" in finding.message
    assert "The loss is finite" in finding.message


@pytest.mark.parametrize("wrap", [lambda f: f, wb.cached], ids=["eager", "cached"])
@pytest.mark.parametrize("features", [[1.0, 1.0], [[1.0], [1.0]]])
def test_an_infinity_in_a_sparse_matrix(features, wrap):
    adjacency = scipy.sparse.csr_array([[1.0, 0.0], [0.0, np.inf]])  # divided by a degree of 0
    (finding,) = diagnosed(wrap(lambda x: adjacency @ x), features)
    assert "came in from outside" in finding.message
    assert "Element [1] of `matrix.data` is inf" in finding.message


def test_a_determinant_that_underflows():
    (finding,) = diagnosed(lambda K: np.log(np.linalg.det(K)), np.eye(40) * 1e-10)
    assert "slogdet" in finding.message


def test_shares_that_overflow_when_they_are_added():
    (finding,) = diagnosed(lambda x: x * 1e308 + x * 1.1e308, [1e-10])
    assert brief([finding]) == [("inf", "backward", "variable", (0,))]
    assert "sum overflows" in finding.message


def test_a_nan_is_followed_through_detach_and_pause():
    def paused(x):
        with wb.pause():
            scale = np.log(x) + 1
        return x * scale

    for f in (lambda x: x * (np.log(x).detach() + 1), paused):
        assert brief(diagnosed(f, [1.0, -1.0])) == [("nan", "forward", "log", (1,))]


def test_a_composed_call_is_named_as_it_was_written():
    found = diagnosed(np.corrcoef, [[1.0, 1.0], [1.0, 2.0]])
    assert brief(found) == [("nan", "forward", "corrcoef", (0, 0))]


def test_two_causes_come_in_order():
    found = diagnosed(lambda x, y: np.sqrt(x) + np.log(y), [1.0, -1.0], [-1.0, 1.0])
    assert [each.node.op for each in found] == ["sqrt", "log"]


def test_the_element_is_exact_under_broadcasting():
    (finding,) = diagnosed(lambda x: np.array([2.0, 3.0, -1.0]) ** x, 2.0)
    assert brief([finding]) == [("nan", "backward", "power", (2,))]


@pytest.mark.parametrize(("start", "phase"), [(4.5, "forward"), (8.0, "backward")])
def test_through_a_buffer_that_began_full_of_nan(start, phase):
    def fill(x):
        rows = wb.array(np.full((9, 2), np.nan))
        rows[0] = x
        for t in range(1, 9):
            rows[t] = rows[t - 1] - 1 + 0 * np.sqrt(rows[t - 1] - 1)
        return rows[-1]

    (finding,) = diagnosed(fill, [20.0, start])
    assert brief([finding]) == [("nan", phase, "sqrt", (1,))]
    assert finding.iteration == (4 if phase == "forward" else 7,)


def test_an_overwritten_nan_is_no_cause():
    def patch(x):
        y = np.log(x)
        y[0] = 0.0
        return y + np.arcsin(x)

    assert brief(diagnosed(patch, [-0.5, 2.0])) == [("nan", "forward", "arcsin", (1,))]


def test_only_the_first_bad_training_step_counts():
    w = wb.variable(3.0)
    with wb.record() as tape:
        for _ in range(8):
            loss = np.log(w) + w
            loss.backward()
            w -= 1.25 * w.grad.item() / (1 + 1 / w.item())  # 3, 1.75, 0.5, -0.75
    (finding,) = found = wb.diagnose(tape)
    assert (finding.node.op, finding.step) == ("log", 3)
    assert "`w` is -0.75" in finding.message
    assert "not checked" in repr(found)


def test_before_any_backward():
    x = wb.variable([1.0, -1.0])
    with wb.record() as tape:
        np.sqrt(x).sum()
    found = wb.diagnose(tape)
    assert brief(found) == [("nan", "forward", "sqrt", (1,))]
    assert "no backward" in repr(found)
    assert x.grad is None


def test_a_bad_head_gradient():
    x = wb.variable([1.0, 2.0])
    with wb.record() as tape:
        y = np.sin(x)
    y.backward([1.0, np.nan])
    (finding,) = wb.diagnose(tape)
    assert "head gradient" in finding.summary


def test_released_values(memory_limit):
    memory_limit(2 << 20)
    x = wb.variable(np.full(10_000, -1.0))
    with wb.record() as tape:
        y = np.log(x)
        for _ in range(100):
            y = y + 1
        loss = y.sum()
    loss.backward()
    found = wb.diagnose(tape)
    assert [each.kind for each in found] == ["nan"]
    assert "released" in found[0].summary
    tape.free()
    assert wb.diagnose(tape) == []
    assert "released" in repr(wb.diagnose(tape))


@pytest.mark.parametrize("wrap", [lambda f: f, wb.cached], ids=["eager", "cached"])
def test_custom_code_is_not_run(wrap):
    calls = []

    class Root(wb.Function):
        def forward(self, x):
            calls.append("forward")
            self.save_for_backward(x)
            return np.sqrt(x)

        def backward(self, dy):
            calls.append("backward")
            return dy / (2 * np.sqrt(self.saved_tensors[0]))

    def roots(x):
        for _ in range(3):
            x = Root()(x)
        return x

    x = wb.variable([0.0, 4.0])
    with wb.record() as tape:
        loss = wrap(roots)(x).sum()
    loss.backward()
    calls.clear()
    (finding,) = wb.diagnose(tape)
    assert calls == []
    assert (finding.kind, finding.phase) == ("inf", "backward")
    assert finding.node.is_cached_call if wrap is wb.cached else finding.iteration == (2,)


def test_a_cached_call_with_several_results():
    both = wb.cached(lambda x, y: (np.log(x), np.log(y)))
    (finding,) = diagnosed(lambda x, y: both(x, y)[1] + x, [-1.0, 1.0], [1.0, -1.0])
    assert brief([finding]) == [("nan", "forward", "log", (1,))]
    assert finding.inner_spread[0] is finding.node


def test_diagnosis_leaves_gradients_alone():
    w = wb.variable([1.0, 2.0])
    with wb.record() as tape:
        loss = wb.cached(lambda x: (x * x).sum())(w)
    loss.backward()
    w -= 0.1 * w.grad
    assert wb.diagnose(tape) == []
    assert w.grad.tolist() == [2.0, 4.0]


def test_text_stays_text():
    x = wb.variable([np.nan], name="<script>&")
    with wb.record() as tape:
        loss = (x * (1 < 2)).sum()
    loss.backward()
    found = wb.diagnose(tape)
    assert "<script>&" in repr(found)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;&amp;" in found._repr_html_()


def test_what_is_not_a_tape_or_is_empty():
    with pytest.raises(TypeError, match=r"wb\.record"):
        wb.diagnose(wb.variable(1.0))
    assert "Nothing was recorded" in repr(wb.diagnose(wb.record()))
