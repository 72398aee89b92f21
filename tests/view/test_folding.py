import numpy as np

import workbench as wb
from workbench.inspect.folding import fold
from workbench.inspect.labels import card_heading


def titles(folded):
    return ["".join(card_heading(card)) for card in folded.cards]


def arrows(folded):
    return {tuple(card_heading(end)[0] for end in (k.source, k.target)) for k in folded.links}


def squash(x):
    y = np.tanh(x)
    return y


def layer(x, w):
    z = x * w
    out = squash(z)
    return out


def two_layers():
    x = wb.variable(1.0)
    w = wb.variable(2.0)
    with wb.record() as tape:
        a = layer(x, w)
        b = np.exp(layer(a, w))
    return tape, b


def test_calls_are_closed_and_open_one_level_at_a_time():
    tape, _ = two_layers()
    folded = fold(tape.nodes)
    boxes = [card for card in folded.cards if card.call]
    assert [(box.call.name, len(box.nodes)) for box in boxes] == [("layer", 2), ("layer", 2)]

    opened = fold(tape.nodes, toggled={boxes[0].call.id})
    inside = [card for card in opened.cards if card.frames and card.kind != "leaf"]
    assert [card.call.name if card.call else card.node.op for card in inside] == [
        "multiply",
        "squash",
    ]
    assert sum(card.kind == "call" and card.call.name == "layer" for card in opened.cards) == 1


def test_a_call_around_everything_starts_open():
    x = wb.variable(1.0)
    with wb.record() as tape:
        layer(x, x)
    assert "z = multiply" in titles(fold(tape.nodes))


def test_constants_sit_in_their_ops_label():
    x = wb.variable(np.ones((2, 3)))
    scale = np.ones(3)
    with wb.record() as tape:
        y = 2 - x
        z = y * scale
        total = z.sum(axis=1)
        first = total[0]
    assert first.shape == ()
    assert titles(fold(tape.nodes)) == [
        "x",
        "y = subtract(2, ·)",
        "z = multiply(·, scale)",
        "total = sum(axis=1)",
        "first = getitem[0]",
    ]


def test_a_leaf_is_drawn_once_unless_it_is_used_often():
    x = wb.variable(1.0)
    with wb.record() as few:
        s = np.sin(x)
        y = s * x
    assert arrows(fold(few.nodes)) == {("x", "s"), ("x", "y"), ("s", "y")}
    assert titles(fold(few.nodes)).count("x") == 1

    with wb.record() as many:
        y = np.sin(x)
        for _ in range(9):
            y = y * x
    assert titles(fold(many.nodes)).count("x") == 10


def test_a_result_used_far_below_is_repeated_there():
    x = wb.variable(1.0)
    with wb.record() as tape:
        rate = np.exp(x)
        y = np.sin(rate)
        for _ in range(30):
            y = np.sin(y)
        y = y * rate
    kinds = [card.kind for card in fold(tape.nodes).cards if card.node.name == "rate"]
    assert kinds == ["op", "repeat"]


def test_only_the_end_of_a_long_graph_is_kept():
    y = wb.variable(1.0)
    with wb.record() as tape:
        for _ in range(20):
            y = np.sin(y)
    folded = fold(tape.nodes, max_cards=5)
    assert folded.ops_left_out == 15
    assert [card.kind for card in folded.cards] == ["repeat"] + ["op"] * 5
