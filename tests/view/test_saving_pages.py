"""What `wb.save_html` writes and leaves alone. The browser tests open the pages."""

import base64
import gc
import json
import weakref
import zlib
from contextlib import closing

import numpy as np
import pytest
from workbench_jupyter import cached_widget
from workbench_jupyter.saving.archive import Archive
from workbench_jupyter.saving.cached import _Tour

import workbench as wb


def rnn(steps, batch, units):
    rng = np.random.default_rng(0)
    W = wb.variable(rng.normal(0, units**-0.5, (units, units)))
    with wb.record() as tape:
        h = np.ones((batch, units))
        for x in rng.normal(size=(steps, batch, units)):
            h = np.tanh(h @ W + x)
        loss = np.sum(h**2)
    loss.backward()
    return tape, W


def test_a_wide_rnn_fits_in_two_megabytes_and_is_left_as_it_was(tmp_path):
    tape, W = rnn(50, 32, 128)
    gradient, revision = W.grad.numpy().copy(), tape.revision
    path = wb.save_html(tape, str(tmp_path / "rnn.html"))
    assert path.stat().st_size < 2_000_000
    assert "Heat maps are sampled" in path.read_text()
    assert "have no picture" not in path.read_text()
    assert np.array_equal(W.grad, gradient) and tape.revision == revision
    alive = weakref.ref(tape)
    del tape
    gc.collect()
    assert alive() is None


def test_a_long_tape_gives_up_stepping_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench_jupyter.saving.tapes.MAX_PICTURES", 10)
    tape, _ = rnn(3_400, 1, 2)
    page = wb.save_html(tape, tmp_path / "long.html").read_text()
    assert "too large to step through" in page
    assert "10 of 3,400 iterations" in page


def test_empty_freed_and_uncalled_things_can_be_saved(tmp_path):
    freed, _ = rnn(3, 1, 2)
    freed.free()
    for shown in (wb.record(), freed, wb.cached(np.sin), wb.Monitor()):
        assert wb.save_html(shown, tmp_path / "page.html").read_text().endswith("</html>\n")


def test_bad_input_is_refused_before_the_file_is_touched(tmp_path):
    path = tmp_path / "page.html"
    path.write_text("kept")
    with pytest.raises(TypeError, match="Cannot draw an object of type list"):
        wb.save_html([1, 2], path)
    assert path.read_text() == "kept"
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        wb.save_html(wb.record(), tmp_path / "absent" / "page.html")


def test_an_archive_refuses_what_does_not_fit_and_stays_readable():
    noise = np.random.default_rng(0).bytes(1_000).hex()
    archive = Archive(characters=800, seconds=60)
    kept = [archive.put((key,), value) for key, value in [("a", 1), ("b", noise), ("c", "\n")]]
    assert kept == [True, False, True]
    assert zlib.decompress(base64.b64decode(archive.packed())) == b'["a"]\t1\n["c"]\t"\\n"\n'


def test_each_saved_picture_of_a_cached_op_has_its_own_pass_of_machine_code(monkeypatch):
    monkeypatch.setattr(cached_widget, "machine_report", lambda part: part.label)
    layer, x = wb.cached(lambda x: np.sum(np.sin(x) * np.sin(x))), wb.variable(np.ones(3))
    with wb.record():
        y = layer(x)
    y.backward()
    with closing(_Tour(layer)) as tour:
        pairs = {(at["part"], json.loads(tour.machine)) for at in tour.stops()}
        assert pairs == set(enumerate(json.loads(tour.scene)["parts"]))
    assert len(pairs) == 2
