import pytest
from workbench_jupyter.throttle import Throttle


@pytest.mark.parametrize("event", ["op", "backward"])
@pytest.mark.parametrize("cost", [0.005, 0.05, 2.0])
def test_drawing_takes_about_a_tenth_of_the_time_at_most(event, cost):
    now = drawing = 0.0
    throttle = Throttle(lambda: now)
    while now < 200:
        now += 0.01
        if throttle.allows(event):
            with throttle.drawing():
                now += cost
            drawing += cost
    assert 0.02 < drawing / now < 0.115


def test_a_backward_just_after_a_quick_drawing_is_shown_but_an_op_waits():
    now = 0.0
    throttle = Throttle(lambda: now)
    with throttle.drawing():
        now += 0.02
    assert throttle.allows("backward")
    assert not throttle.allows("op")
