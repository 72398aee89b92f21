import numpy as np
import pytest
from mxnet_values import CASES, check, inputs_of

import workbench as wb


def expected(name):
    return CASES[name]["expected"]


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_grad_req(grad_req):
    x = wb.variable(inputs_of(f"grad_req_{grad_req}").x, grad_req=grad_req)
    seen = []
    for f in (lambda: x * x, lambda: 3 * x):
        with wb.record():
            y = f()
        y.backward()
        seen.append(x.grad)
    check(expected(f"grad_req_{grad_req}"), x_grad_after_1=seen[0], x_grad_after_2=seen[1])


def test_grad_req_null():
    given = inputs_of("grad_req_null")
    a, b = wb.variable(given.a), wb.variable(given.b, grad_req="null")
    with wb.record():
        y = a * b * b
    y.backward()
    check(expected("grad_req_null"), y=y, a_grad=a.grad, b_grad_is_none=int(b.grad is None))


def test_an_unreached_gradient_stays():
    given = inputs_of("write_leaves_unreached_grad_stale")
    a, b = wb.variable(given.a), wb.variable(given.b)
    with wb.record():
        (a * b).backward()
        (5 * a).backward()
    check(expected("write_leaves_unreached_grad_stale"), a_grad=a.grad, b_grad=b.grad)


def test_head_gradients_with_none():
    given = inputs_of("head_gradients_with_none")
    x = wb.variable(given.x)
    with wb.record():
        heads = [np.sin(x), x * x, np.exp(x)]
    wb.backward(heads, [given.head_u, given.head_v, None])
    check(expected("head_gradients_with_none"), x_grad=x.grad)


def test_retain_graph_then_release():
    given = inputs_of("retain_graph_then_release")
    x = wb.variable(given.x, grad_req="add")
    with wb.record():
        y = np.tanh(x) * x
    y.backward(given.head_1, retain_graph=True)
    first = x.grad
    y.backward(given.head_2)
    with pytest.raises(wb.GraphError, match="retain_graph"):
        y.backward()
    found = {"x_grad_after_1": first, "x_grad_after_2": x.grad, "third_backward_raises": 1}
    check(expected("retain_graph_then_release"), **found)


def test_gradients_leaves_grad_alone():
    x = wb.variable(inputs_of("functional_grad_skips_buffer").x)
    with wb.record():
        y = x * x * x
    (returned,) = wb.gradients(y, [x])
    np.testing.assert_allclose(returned, expected("functional_grad_skips_buffer")["returned"])
    assert x.grad is None


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("second_order_sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("third_order_sin", np.sin),
        ("third_order_log", np.log),
    ],
)
def test_higher_orders(name, f):
    x = wb.variable(inputs_of(name).x)
    *inner, last = expected(name)
    found = {}
    with wb.record():
        d = f(x)
        for order in inner:
            (d,) = wb.gradients(d, x, create_graph=True)
            found[order] = d
    d.backward()
    check(expected(name), **found, **{last: x.grad})


def test_second_order_with_heads():
    given = inputs_of("second_order_with_heads")
    x = wb.variable(given.x)
    with wb.record():
        y = np.tanh(x)
    (g,) = wb.gradients(y, x, given.head_1, create_graph=True)
    g.backward(given.head_2)
    check(expected("second_order_with_heads"), g=g, x_grad=x.grad)


def test_detach():
    x = wb.variable(inputs_of("detach").x)
    with wb.record():
        u = x * x
        y = u.detach() * x + u
    y.backward()
    check(expected("detach"), y=y, x_grad=x.grad)


def test_pause_and_mode_flags():
    x = wb.variable(inputs_of("pause_and_mode_flags").x)
    flags = []

    def note():
        flags.append([wb.is_recording(), wb.is_training()])

    note()
    with wb.record():
        note()
        with wb.pause():
            note()
            c = np.exp(x)
        with wb.predict_mode():
            note()
        y = c * x
    with wb.train_mode():
        note()
    y.backward()
    check(expected("pause_and_mode_flags"), y=y, x_grad=x.grad, flags=np.array(flags, int))


def test_broadcast_reduce():
    case = CASES["broadcast_reduce"]
    given = wb.variables({key: np.array(value) for key, value in case["inputs"].items()})
    with wb.record():
        y = ((given["x"] * given["w"] + given["c"]) ** 2).sum(axis=1)
    y.backward(case["head_grads"]["y"])
    check(case["expected"]["outputs"], y=y)
    check(case["expected"]["grads"], **{key: value.grad for key, value in given.items()})
