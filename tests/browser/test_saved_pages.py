"""Pages from `wb.save_html`, opened as files with no kernel and with the network off."""

import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from browser.lab import View, number


@pytest.fixture
def open_saved(browser, tmp_path):
    """Fails the test if a page throws, logs an error, or asks for anything but itself."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 1000})
    trouble = []

    def open_one(shown, name="lesson.html"):
        address = wb.save_html(shown, tmp_path / name).as_uri()
        page = context.new_page()
        own = (address, "blob:", "data:")
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        page.on("request", lambda each: each.url.startswith(own) or trouble.append(each.url))
        page.goto(address)
        return page

    yield open_one
    context.close()
    assert trouble == []


def rnn(steps=50, batch=8, units=32):
    """A tape, and by hand each step's state, its gradient, and its share of W's gradient."""
    rng = np.random.default_rng(0)
    start, xs = rng.normal(0, units**-0.5, (units, units)), rng.normal(size=(steps, batch, units))
    W = wb.variable(start)
    with wb.record() as tape:
        h = np.ones((batch, units))
        for x in xs:
            h = np.tanh(h @ W + x)
        loss = np.sum(h**2)
    loss.backward()

    states = [np.ones((batch, units))]
    for x in xs:
        states.append(np.tanh(states[-1] @ start + x))
    gradients, shares, gradient = [], [], 2 * states[-1]
    for t in reversed(range(steps)):
        before_tanh = gradient * (1 - states[t + 1] ** 2)
        gradients.insert(0, gradient)
        shares.insert(0, states[t].T @ before_tanh)
        gradient = before_tanh @ start.T
    return tape, states[1:], gradients, shares


def norm_shown(view, section):
    return pytest.approx(view.statistics(section)["norm"], rel=1e-3)


def test_a_loop_can_be_scrubbed_inspected_and_stepped(open_saved):
    tape, states, gradients, shares = rnn()
    page = open_saved(tape)
    view = View(page.locator(".wb"))
    expect(view.root.locator(".wb-charts")).to_have_attribute("aria-busy", "false")
    expect(view.root.get_by_label("Truncation", exact=True)).to_contain_text("50 steps")
    for iteration in (0, 17, 49):
        view.root.get_by_label("Iteration", exact=True).fill(str(iteration))
        expect(view.root.locator(".wb-loop-frame")).to_contain_text(f"iteration {iteration}")
        view.card("h = tanh").click()
        assert np.linalg.norm(states[iteration]) == norm_shown(view, "Value")
        assert np.linalg.norm(gradients[iteration]) == norm_shown(view, "Gradient")
    view.section("Value").locator("canvas").hover(position={"x": 1, "y": 1})
    caption = view.section("Value").locator("figcaption")
    expect(caption).to_contain_text("[0, 0] =")
    assert number(caption.inner_text()) == pytest.approx(states[49][0, 0], rel=1e-3)

    view.button("Step backward").click()
    expect(view.status).to_contain_text("Step 1 of 152")
    view.card("W").click()
    expect(view.section("Gradient")).to_contain_text("None has arrived")
    for _ in range(4):  # Up to the loop, and then through three iterations.
        view.button("Step one iteration").click()
    expect(view.root.locator(".wb-loop-frame")).to_contain_text("iteration 47")
    view.card("W").click()
    expect(view.section("Partial sums")).to_contain_text("3 of 50")
    assert np.linalg.norm(sum(shares[47:])) == norm_shown(view, "Gradient")
    view.button("Undo one iteration").click()
    expect(view.status).to_contain_text("Step 8 of")
    view.button("Run to the end").click()
    view.card("W").click()
    assert np.linalg.norm(sum(shares)) == norm_shown(view, "Gradient")

    expect(view.button("Cost")).to_be_hidden()
    expect(page.get_by_label("Left out of this file")).to_be_hidden()


def test_a_page_says_what_it_has_sampled_or_left_out(open_saved, monkeypatch):
    monkeypatch.setattr("workbench_jupyter.saving.tapes.MAX_PICTURES", 5)
    monkeypatch.setattr("workbench_jupyter.saving.MAX_FILE_BYTES", 600_000)
    tape, states, *_ = rnn(steps=41, batch=100, units=100)
    page = open_saved(tape.loops[0])
    view = View(page.locator(".wb"))
    left_out = page.get_by_label("Left out of this file")
    expect(left_out).to_contain_text("5 of 41 iterations")
    expect(left_out).to_contain_text("Heat maps are sampled")
    view.root.get_by_label("Iteration", exact=True).fill("18")
    expect(view.root).to_contain_text("Iteration 18 is not in this file. This is iteration 20.")
    view.card("h = tanh").click()
    expect(view.section("Value")).to_contain_text("Shows 1 row in")
    assert np.linalg.norm(states[20]) == norm_shown(view, "Value")


def test_calls_open_and_findings_lead_inside_them(open_saved):
    def softmax(z):
        odds = np.exp(z)
        return odds / np.sum(odds)

    @wb.cached
    def layer(x):
        tripled = 3 * x
        return np.sin(tripled)

    x = wb.variable([1.0, 2.0])
    with wb.record() as tape, np.errstate(all="ignore"):
        y = layer(x)
        loss = np.sum(softmax(y * 10_000))
        loss.backward()
    view = View(open_saved(tape).locator(".wb"))
    view.root.locator(".wb-chip").first.click()
    expect(view.panel.locator("h3")).to_have_text("odds = exp")
    expect(view.section("Finding")).to_contain_text("Remedy")
    view.root.locator(".wb-call-frame .wb-toggle").click()
    expect(view.card("odds = exp")).to_have_count(0)

    view.root.locator(".wb-is-cached").dblclick()
    view.card("tripled = multiply(3, ·)").click()
    expect(view.section("Value").locator(".wb-numbers span")).to_have_text(["3", "6"])
    view.button("Leave the cached call").click()
    expect(view.root.locator(".wb-is-cached")).to_be_visible()


def test_a_stepper_is_saved_where_it_stands(open_saved):
    x = wb.variable(3.0)
    with wb.record() as _tape:
        s = np.sin(x)
        y = s * x
    stepper = wb.Stepper(y)
    stepper.step()
    view = View(open_saved(stepper).locator(".wb"))
    assert (stepper.position, x.grad) == (1, None)
    expect(view.status).to_contain_text("Step 1 of 2")
    view.card("x").click()
    expect(view.section("Gradient")).to_contain_text(f"{np.sin(3):.5f}")
    view.button("Step backward").click()
    view.card("x").click()
    expect(view.section("Gradient")).to_contain_text(f"{-np.sin(3) - 3 * np.cos(3):.5f}")


def test_a_cached_op_replays_its_rewrites(open_saved):
    @wb.cached
    def twice(x):
        return np.sin(x) * np.sin(x)

    twice(np.ones(3))
    twice(np.ones(4))
    view = View(open_saved(twice).locator(".wb"))
    optimised = view.root.locator(".wb-pane").nth(1).locator(".wb-card", has_text="sin")
    finished = optimised.count()
    view.root.locator(".wb-viewport").first.press("Home")
    expect(optimised).not_to_have_count(finished)
    view.root.locator(".wb-viewport").first.press("End")
    expect(optimised).to_have_count(finished)
    view.button("Cache").click()
    expect(view.root).to_contain_text("to a float64 array of shape (4,)")
    view.root.get_by_label("Show entry 1").check()
    view.button("Graphs").click()
    view.cards.first.click()
    expect(view.root).to_contain_text("(3,)")


def test_a_monitor_has_its_histograms_events_and_culprit(open_saved):
    w, monitor = wb.variable([3.0, 2.5]), wb.Monitor(stop_on="nan")
    with pytest.raises(FloatingPointError), monitor, np.errstate(all="ignore"):
        for _ in range(9):
            with wb.record():
                root = np.sqrt(w)
                loss = np.sum(root)
            loss.backward()
            w -= 1.0
    page = open_saved(monitor)
    board = page.locator(".wb-monitor")
    board.get_by_label("Names").get_by_text("root").click()
    expect(board).to_contain_text("Values of root")
    expect(board.get_by_label("Filter")).to_be_hidden()
    board.get_by_role("button", name="Events").click()
    expect(board.get_by_label("Event log")).to_contain_text("1 NaN")
    board.get_by_role("button", name="Open in the graph").click()
    view = View(page.locator(".wb-culprit .wb"))
    expect(view.section("Value").locator(".wb-numbers span")).to_have_text(["0", "NaN"])


def test_a_comparison_opens_both_tapes_at_their_difference(open_saved):
    def model(x, shift):
        moved = np.sin(x) + float(shift.item())
        return moved**2

    page = open_saved(wb.compare(wb.trace(model, 0.0, 1.0), wb.trace(model, 0.0, 2.0)))
    for side, value in (("First tape", 1), ("Second tape", 2)):
        view = View(page.get_by_label(side).locator(".wb"))
        expect(view.panel.locator("h3")).to_contain_text("moved")
        assert number(view.section("Value").inner_text()) == value


def test_users_text_stays_text(open_saved):
    name = "</script><img src=x onerror=alert(1)><!-- $style\t\u2028"
    x = wb.variable(2.0, name=name)
    with wb.record() as tape:
        y = x * len("</script><script>document.title = 'ran'</script>")
    y.backward()
    page = open_saved(tape, "<i>&amp;$script.html")
    view = View(page.locator(".wb"))
    expect(view.panel.locator("pre")).to_contain_text("<script>document.title = 'ran'</script>")
    view.cards.first.click()
    expect(view.panel.locator("h3")).to_contain_text("</script><img src=x")
    assert page.title() == page.locator("h1").inner_text() == "<i>&amp;$script"
    assert (page.locator("script").count(), page.locator("img, i").count()) == (2, 0)
