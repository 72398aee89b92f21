"""`wb.Operator`: ports, inference, buffers, dependencies and auxiliary state."""

import numpy as np
import pytest

import workbench as wb


class Scale(wb.Operator):
    def list_arguments(self):
        return ["data", "gain"]

    def infer_shape(self, in_shapes):
        data, _ = in_shapes
        return [data, data[-1:]], [data]

    def infer_type(self, in_types):
        return in_types[:1] * 2, in_types[:1]

    def declare_backward_dependency(self, out_grad, in_data, out_data):
        return out_grad + in_data

    def forward(self, in_data, out_data, aux):
        out_data[0] += in_data[0] * in_data[1]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0] += out_grad[0] * in_data[1]
        in_grad[1] = np.sum(out_grad[0] * in_data[0], axis=0)


class Count(wb.Operator):
    """Multiplies by the number of training calls so far."""

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shapes):
        return in_shapes, in_shapes, [()]

    def forward(self, in_data, out_data, aux):
        aux[0] += wb.is_training()
        out_data[0][...] = in_data[0] * aux[0]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = out_grad[0] * aux[0] * (1 if wb.is_training() else -1)


def test_ports_by_name_and_buffers_that_start_as_zeros():
    data, gain = wb.variable([[1, 2], [3, 4]], np.float32), wb.variable([5, 6], np.float32)
    with wb.record():
        y = Scale()(gain=gain, data=data)
    y.backward()
    assert (y.tolist(), y.dtype) == ([[5, 12], [15, 24]], np.float32)
    assert (data.grad.tolist(), gain.grad.tolist()) == ([[5, 6], [5, 6]], [4, 6])


def test_inference_fills_in_unknown_inputs():
    ports = Scale().infer(data=np.zeros((4, 3), np.float32))
    assert ports["gain"] == ((3,), np.float32)
    assert ports["output"] == ((4, 3), np.float32)
    assert Scale().infer(data=(2, 5))["gain"] == ((5,), None)
    assert Count().infer()["calls"].shape == ()
    with pytest.raises(wb.ShapeError, match=r"`gain`: expected shape \(3,\), received shape \(2,"):
        Scale().infer(data=(4, 3), gain=(2,))


def test_each_backward_sees_the_aux_and_the_mode_of_its_own_call():
    count, calls, x = Count(), wb.array(0), wb.variable([1.0])
    with wb.record():
        first, second = count(x, calls), count(x, calls=calls)
        with wb.predict_mode():
            third = count(x, calls)
    assert calls.item() == 2
    assert [wb.gradients(y, x)[0].item() for y in (first, second, third)] == [1, 2, -2]


def test_updating_aux_leaves_recorded_uses_of_it_alone():
    calls, x = wb.array(3.0), wb.variable([1.0])
    with wb.record():
        y = x * calls
        Count()(x, calls)
    y.backward()
    assert (x.grad.item(), calls.item()) == (3, 4)


def test_a_failed_forward_leaves_aux_alone():
    class Failing(Count):
        def forward(self, in_data, out_data, aux):
            aux[0] += 1
            raise KeyError("late")

    calls = np.array(0)
    with pytest.raises(KeyError):
        Failing()(wb.array([1.0]), calls)
    assert calls == 0


def test_buffers_that_the_operator_keeps_cannot_change_results():
    kept = []

    class Hoarder(Scale):
        def forward(self, in_data, out_data, aux):
            super().forward(in_data, out_data, aux)
            kept.append(out_data[0])

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            super().backward(out_grad, in_data, out_data, in_grad, aux)
            kept.extend(in_grad)

    x = wb.variable([[2.0]])
    with wb.record():
        y = Hoarder()(x, [3.0])
    y.backward()
    for buffer in kept:
        buffer[...] = -1
    assert (y.item(), x.grad.item()) == (6, 3)


@pytest.mark.parametrize(
    "use",
    [
        lambda y, g: y * g,
        lambda y, g: g * y,
        lambda y, g: np.exp(y),
        lambda y, g: np.sum(y),
        lambda y, g: np.asarray(y),
        lambda y, g: y[0],
        lambda y, g: y.T,
        lambda y, g: y > 0,
        lambda y, g: y,
    ],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_reading_an_undeclared_dependency_names_it(use, create_graph):
    class Nosy(Scale):
        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            assert (out_data[0].shape, out_data[0].dtype) == ((1, 1), np.float64)
            in_grad[0][...] = use(out_data[0], out_grad[0])

    x = wb.variable([[2.0]])
    with wb.record() as tape:
        y = Nosy()(x, [3.0])
    with pytest.raises(wb.GraphError, match=r"Nosy.backward read out_data\[0\] \(`output`\)"):
        wb.gradients(y, x, create_graph=create_graph)
    assert tape["y"].op == "Nosy"
