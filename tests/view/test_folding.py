import numpy as np

import workbench as wb
from workbench.inspect import folding
from workbench.inspect.labels import card_heading
from workbench.inspect.subject import subject_of
from workbench.inspect.window import Viewpoint, Window


def fold(tape, max_cards=None, **choices):
    return folding.fold(Window(subject_of(tape).structure, Viewpoint(**choices)), max_cards)


def straight(line, times, **names):
    """Run `line` again and again with no loop, which would fold."""
    names["np"] = np
    exec("\n".join([line] * times), names)
    return names["y"]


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
    folded = fold(tape)
    boxes = [card for card in folded.cards if card.call]
    assert [(box.call.name, len(box.nodes)) for box in boxes] == [("layer", 2), ("layer", 2)]

    opened = fold(tape, toggled={boxes[0].call.key})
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
    assert "z = multiply" in titles(fold(tape))


def test_constants_sit_in_their_ops_label():
    x = wb.variable(np.ones((2, 3)))
    scale = np.ones(3)
    with wb.record() as tape:
        y = 2 - x
        z = y * scale
        total = z.sum(axis=1)
        first = total[0]
    assert first.shape == ()
    assert titles(fold(tape)) == [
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
    assert arrows(fold(few)) == {("x", "s"), ("x", "y"), ("s", "y")}
    assert titles(fold(few)).count("x") == 1

    with wb.record() as many:
        y = np.sin(x)
        y = straight("y = y * x", 9, x=x, y=y)
    assert titles(fold(many, open_all=True)).count("x") == 10


def test_a_result_used_far_below_is_repeated_there():
    x = wb.variable(1.0)
    with wb.record() as tape:
        rate = np.exp(x)
        y = np.sin(rate)
        y = straight("y = np.sin(y)", 30, y=y)
        y = y * rate
    kinds = [card.kind for card in fold(tape, open_all=True).cards if card.node.name == "rate"]
    assert kinds == ["op", "repeat"]


def test_only_the_end_of_a_long_graph_is_kept():
    y = wb.variable(1.0)
    with wb.record() as tape:
        straight("y = np.sin(y)", 20, y=y)
    folded = fold(tape, max_cards=5)
    assert folded.ops_left_out == 15
    assert [card.kind for card in folded.cards] == ["repeat"] + ["op"] * 5


def recurrence(steps):
    W, start = wb.variable(0.5), wb.variable(2.0)
    with wb.record() as tape:
        h = start
        for _ in range(steps):
            z = W * h
            h = np.sin(z)
        loss = h * h
    loss.backward()
    [run] = subject_of(tape).structure.runs.values()
    return tape, run.key


def test_a_loop_is_one_iteration_with_its_true_numbers():
    tape, key = recurrence(30)
    states = [2.0]
    for _ in range(30):
        states.append(np.sin(0.5 * states[-1]))
    for number, whence in [
        (0, "start · on entry"),
        (7, "h · iteration 6"),
        (29, "h · iteration 28"),
    ]:
        folded = fold(tape, iterations={key: number})
        cards = dict(zip(titles(folded), folded.cards, strict=True))
        assert set(cards) == {"start", whence, "W", "z = multiply", "h = sin", "loss = multiply"}
        assert (cards[whence].node.value, cards["h = sin"].node.value) == tuple(
            states[number : number + 2]
        )
        assert [(k.source, k.target) for k in folded.returns] == [(cards["h = sin"], cards[whence])]
        # The links into and out of the loop are true of its first and last iterations only.
        dashed = {link.target for link in folded.links if link.elsewhere}
        assert (cards[whence] in dashed, cards["loss = multiply"] in dashed) == (
            number > 0,
            number < 29,
        )


def test_unrolling_draws_the_iterations_around_the_current_one():
    tape, key = recurrence(30)
    for number, expected in [(0, [0, 1, 2]), (7, [6, 7, 8]), (29, [27, 28, 29])]:
        cards = fold(tape, iterations={key: number}, spans={key: 3}).cards
        assert [
            c.node.iteration[0] for c in cards if c.kind == "op" and c.node.op == "sin"
        ] == expected


def test_a_state_is_followed_through_branches_and_nested_loops():
    a = wb.variable(1.1)
    with wb.record() as tape:
        y = -a
        for _ in range(3):
            for j in range(4):
                y = np.sin(y) if j % 2 else y * a
    folded = fold(tape)
    assert [card.arrival for card in folded.cards if card.arrival] == ["iteration 1", "iteration 2"]
    assert [titles(folded)[folded.cards.index(k.source)] for k in folded.returns] == ["y = sin"] * 2
    assert len({link.source for link in folded.links}) == len(folded.cards) - 1  # None dangles.


def test_a_call_that_holds_a_loop_starts_open_and_closed_has_all_its_inputs():
    def model(h):
        for weight in weights:
            h = h * weight
        return h

    weights = [wb.variable(float(number)) for number in range(1, 6)]
    with wb.record() as tape:
        np.sin(model(1.0))
    [call, _loop] = next(card for card in fold(tape).cards if card.arrival).frames
    closed = fold(tape, toggled={call.key})
    assert [card.kind for card in closed.cards] == ["leaf"] * 5 + ["call", "op"]
    assert closed.cards[5].node.value == 120
