import functools
import itertools
import operator
from xml.etree import ElementTree

import graphviz
import numpy as np
import pygraphviz
import pytest

import workbench as wb
from workbench.inspect import scene
from workbench.inspect.graphviz_process import PROCESS, LayoutError
from workbench.inspect.subject import subject_of

HOSTILE_NAMES = [
    "<script>x</script>",
    '"]; evil -> b; //',
    "back\\slash\\N\\",
    "<b>&amp;</b>",
    "漢字 {a|b} 'q'",
]


def texts(svg):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return ["".join(element.itertext()) for element in elements]


def chain_rule():
    x = wb.variable(3.0)
    with wb.record() as tape:
        square = x * x
        y = np.sin(square)
        other = np.cos(x)
    y.backward()
    return tape, y, other


def test_svg_shows_values_and_gradients():
    tape, _, _ = chain_rule()
    shown = texts(wb.to_svg(tape))
    expected = [f"{np.sin(9):.4g}", f"∇ {np.cos(9):.4g}", f"∇ {6 * np.cos(9):.4g}"]
    assert {"x", "square = multiply", "y = sin", "9"} <= set(shown)
    assert {text.replace("-", "−") for text in expected} <= set(shown)


def test_an_array_or_stepper_shows_only_what_leads_to_it():
    tape, y, _ = chain_rule()
    assert "other = cos" in texts(wb.to_svg(tape))
    for shown in (y, wb.Stepper(y)):
        assert {"y = sin", "other = cos"} & set(texts(wb.to_svg(shown))) == {"y = sin"}


def test_dot_has_the_graph_with_calls_as_clusters():
    def wave(x):
        return np.sin(x * 2)

    x = wb.variable(1.0)
    with wb.record() as tape:
        np.exp(wave(x))
    graph = wb.to_dot(tape)
    assert isinstance(graph, graphviz.Digraph)
    drawing = PROCESS.run(graph.source)
    cluster, *nodes = drawing["objects"]
    assert (cluster["label"], len(nodes), len(drawing["edges"])) == ("wave()", 4, 3)


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_stay_text(name):
    x = wb.variable(1.0, name=name)
    with wb.record() as tape:
        np.sin(x)
    assert name in texts(wb.to_svg(tape))

    graph = pygraphviz.AGraph(string=wb.to_dot(tape).source)
    assert graph.number_of_nodes() == 2
    assert name in texts(graph.draw(format="svg", prog="dot"))


def test_control_characters_do_not_break_the_svg():
    x = wb.variable(1.0, name="a\x00b\n\ud800")
    with wb.record() as tape:
        np.sin(x)
    assert "a�b��" in texts(wb.to_svg(tape).encode())


def test_cards_do_not_overlap_and_arrows_point_down():
    rng = np.random.default_rng(0)
    pool = [wb.variable(value) for value in rng.normal(size=4)]
    with wb.record() as tape:
        pairs = [rng.integers(size, size=2) for size in range(4, 44)]
        exec("\n".join(f"pool.append(pool[{a}] + pool[{b}])" for a, b in pairs), {"pool": pool})
        np.stack([pool[-1], *(wb.variable(1.0) for _ in range(5))])
    layout = scene.build_scene(subject_of(tape)).layout
    for a, b in itertools.combinations(layout.cards.values(), 2):
        beside = a.x + a.width <= b.x or b.x + b.width <= a.x
        assert beside or abs(a.y - b.y) >= a.height
    assert all(layout.cards[k.source].y < layout.cards[k.target].y for k in layout.curves)


def test_a_models_many_weights_do_not_make_the_picture_wide():
    def model(h):
        return functools.reduce(operator.matmul, weights, h)

    weights = [wb.variable(np.eye(2)) for _ in range(12)]
    with wb.record() as tape:
        np.sum(model(np.ones(2)))
    layout = scene.build_scene(subject_of(tape)).layout
    assert (len(layout.cards), len(layout.curves)) == (14, 13)
    assert layout.width < 500


def test_a_long_loop_is_folded_in_every_kind_of_picture():
    W, xs = wb.variable(np.eye(3) / 2), wb.variable(np.ones((500, 3)))
    with wb.record() as tape:
        h, states = np.ones(3), []
        for t in range(500):
            h = np.tanh(W @ h + xs[t])
            states.append(h)
        np.sum(np.stack(states))
    for shown in (tape, tape.loops[0]):
        assert {"for t in range(500)  ×500", "iteration 499"} <= set(texts(wb.to_svg(shown)))
        assert wb.to_svg(shown).count('class="wb-card') == 9
        assert wb.to_dot(shown).source.count("next iteration") == 1


def test_a_huge_graph_is_cut_short_and_says_so():
    y = wb.variable(1.0)
    with wb.record() as tape:
        exec("y = np.sin(y)\n" * 5000, {"np": np, "y": y})  # A loop would fold.
    shown = texts(wb.to_svg(tape))
    assert sum(text.endswith("sin") for text in shown) == scene.MAX_CARDS + 1
    assert "Only the end of this graph of 5,001 nodes is drawn" in " ".join(shown)


def test_a_graph_with_too_many_inputs_is_refused():
    parts = [wb.variable(1.0) for _ in range(scene.MAX_CARDS_WITH_INPUTS)]
    with wb.record() as tape:
        np.stack(parts)
    with pytest.raises(LayoutError, match="need 2,001 cards"):
        wb.to_svg(tape)


def test_released_values_are_said_to_be_gone():
    tape, _, _ = chain_rule()
    tape.free()
    assert tape.notice in " ".join(texts(wb.to_svg(tape)))


def test_an_empty_tape_says_so():
    assert "Nothing to draw yet" in " ".join(texts(wb.to_svg(wb.record())))


def test_other_objects_are_refused_with_advice():
    with pytest.raises(TypeError, match=r"ndarray.*wb\.record"):
        wb.to_svg(np.ones(3))
