"""The file itself, read and written here from docs/graph-format.md alone."""

import copy
import json
import pickle
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.core.op import OPS, Op
from workbench.graph.saving import GraphFileError, load_graph

FIXTURE = Path(__file__).parents[1] / "data" / "graph-v1.wbg"
SQUARE_PLUS = {
    "arrays": [{"dtype": "float64", "shape": [2]}],
    "graph": {
        "name": "square_plus",
        "symbols": [
            {"dtype": "float64", "shape": [2], "name": "x"},
            {"constant": {"array": 0}},
            {"dtype": "float64", "shape": [2]},
            {"dtype": "float64", "shape": [2]},
        ],
        "inputs": [0],
        "nodes": [
            {"op": "square", "inputs": [0], "outputs": [2]},
            {"op": "add", "inputs": [2, 1], "outputs": [3]},
        ],
        "outputs": [3],
    },
}
DATA = struct.pack("<2d", 10, 20)


def packed(header, data=DATA, version=1):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    numbers = struct.pack("<IIQQ", version, zlib.crc32(text + data), len(text), len(data))
    return b"WBGRAPH\n" + numbers + text + data


def unpacked(content):
    (length,) = struct.unpack_from("<Q", content, 16)
    return json.loads(content[32 : 32 + length]), content[32 + length :]


def changed(header, path, value):
    header = place = copy.deepcopy(header)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return header


@pytest.fixture
def load(tmp_path):
    def load(content, custom=()):
        (tmp_path / "file").write_bytes(content)
        return wb.load(tmp_path / "file", custom)

    return load


class Shift(wb.Function):
    def forward(self, x):
        return x + self.amount

    def backward(self, dy):
        return dy


def _repeat(x, times, body):
    for _ in range(times):
        x = wb.CachedOp(body)(x)
    return x


@pytest.fixture
def with_repeat(monkeypatch):
    """The smallest op that has a body. The version 1 file uses it."""
    monkeypatch.setitem(OPS, "repeat_body", Op("repeat_body", _repeat, None, listed=False))


def test_a_file_written_by_hand(load):
    assert load(packed(SQUARE_PLUS))(np.array([2.0, 3.0])).tolist() == [14, 29]


def test_the_version_1_file_still_loads(with_repeat, tmp_path):
    x, weight = np.array([[0.5, -1.0], [2.0, 0.25]]), np.array([[1.0, 2.0], [3.0, 4.0]]) / 10
    hidden = np.array([[0, 2.0], [3, 0], [0, 1]]) @ np.tanh(x @ weight + 0.5) + 7
    load_graph(FIXTURE, [Shift]).save(tmp_path / "again")
    for path in (FIXTURE, tmp_path / "again"):
        loaded = wb.load(path, [Shift])
        result = loaded(x)
        np.testing.assert_allclose(result["rest"][0], hidden[1:, ::-1].sum(0))
        np.testing.assert_allclose(result["rest"][1], np.sin(np.sin(np.sin(x) / 2) / 2) / 2)
        np.testing.assert_array_equal(result["best"], x.argmax(1))
        np.testing.assert_allclose(loaded.marks["hidden"].value, hidden)


def test_every_truncation_and_damaged_byte_is_refused(load):
    content = packed(SQUARE_PLUS)
    for length in range(len(content)):
        with pytest.raises(GraphFileError, match="truncated"):
            load(content[:length])
        with pytest.raises(GraphFileError):
            load(content[:length] + bytes([content[length] ^ 1]) + content[length + 1 :])


def preamble(header_length, data_length):
    return b"WBGRAPH\n" + struct.pack("<IIQQ", 1, 0, header_length, data_length)


def with_node(**fields):
    node = {"op": "add", "inputs": [2, 1], "outputs": [3]} | fields
    return packed(changed(SQUARE_PLUS, ["graph", "nodes", 1], node))


def calling(name, args, **kwargs):
    parameters = [{"tuple": args}, {"dict": list(kwargs.items())}]
    return with_node(op=f"numpy:{name}", operands=0, parameters=parameters)


def with_matrix(indices, starts):
    header = changed(SQUARE_PLUS, ["graph", "symbols", 1], {"constant": {"csr": [2, 2, 0, 1, 2]}})
    header["arrays"] += [{"dtype": "int32", "shape": [len(each)]} for each in (indices, starts)]
    return packed(header, DATA + np.array([*indices, *starts], "<i4").tobytes())


FIRST, SECOND = {"input": 0}, {"input": 1}
REFUSED = {
    "newer": (packed(SQUARE_PLUS, version=2), "version 2, which is newer"),
    "pickle": (pickle.dumps(SQUARE_PLUS), "not a file that graph.save wrote"),
    "copied as text": (packed(SQUARE_PLUS).replace(b"\n", b"\r\n"), "copied as text"),
    "extra bytes": (packed(SQUARE_PLUS) + b"\n", "damaged"),
    "huge header": (preamble(1 << 40, 0), "over the limit"),
    "huge data": (preamble(0, 1 << 60), "over the limit"),
    "missing data": (preamble(0, 1 << 33), "truncated"),
    "huge array": (packed(changed(SQUARE_PLUS, ["arrays", 0, "shape"], [10**9])), "16 in all"),
    "huge value": (
        packed(changed(SQUARE_PLUS, ["graph", "symbols", 2, "shape"], [0, 10**7, 10**7])),
        "over the limit of 64 GiB",
    ),
    "objects": (packed(changed(SQUARE_PLUS, ["arrays", 0, "dtype"], "object")), "a dtype must be"),
    "deep JSON": (packed(b"[" * 100_000), "not JSON"),
    "deep value": (with_node(parameters=json.loads("[" * 99 + "]" * 99)), "more than 64 deep"),
    "unknown op": (with_node(op="os.system"), "does not have"),
    "impure function": (calling("save", ["stolen", FIRST, SECOND]), "does not have"),
    "out by name": (calling("sin", [FIRST], out=SECOND), "those that it takes"),
    "out by position": (calling("cumsum", [FIRST, 0, None, SECOND]), "those that it takes"),
    "out as a parameter": (
        with_node(inputs=[2, 1, 0], operands=2, parameters=[{"input": 2}]),
        "takes",
    ),
    "slot out of range": (
        with_node(op="getitem", operands=1, parameters=[{"input": 9}]),
        "past its",
    ),
    "cycle": (with_node(inputs=[3, 1]), "not yet computed"),
    "negative number": (with_node(inputs=[-1, 1]), "a number below 4"),
    "code as a name": (with_node(parameters=[{"namedtuple": ["a()", [], []]}]), "identifiers"),
    "column out of range": (with_matrix([0, 9], [0, 1, 2]), "malformed"),
    "rows out of order": (with_matrix([0, 1], [0, 9, 0]), "malformed"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_are_clear_and_take_no_memory(load, name):
    content, reason = REFUSED[name]
    with pytest.raises(GraphFileError, match=rf"Cannot load .*file: .*{reason}"):
        load(content)
    tracemalloc.start()  # now that whatever it imports is there
    with pytest.raises(GraphFileError):
        load(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def places(tree, path=()):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield (*path, key)
        if isinstance(tree[key], dict | list):
            yield from places(tree[key], (*path, key))


def test_any_wrong_entry_in_the_header_gives_our_own_error(load, with_repeat):
    header, data = unpacked(FIXTURE.read_bytes())
    wrong, rng, refused = (
        [None, -1, 10**30, 1.5, "x", [], [[]], {}, True],
        np.random.default_rng(0),
        0,
    )
    every_place = list(places(header))
    for path in every_place:
        for choice in rng.choice(len(wrong), 3, replace=False):
            try:
                load(packed(changed(header, path, wrong[choice]), data), [Shift])
            except GraphFileError:
                refused += 1
    assert refused > 2 * len(every_place)  # names, lines and the like may be anything


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        wb.load(tmp_path / "missing")
    with pytest.raises(GraphFileError, match="not a regular file"):
        wb.load(tmp_path)
