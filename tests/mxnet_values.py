"""Inputs and results computed with Apache MXNet 1.9.1 in eager mode, in float64."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numeric import plain

CASES = json.loads((Path(__file__).parent / "data" / "mxnet_values.json").read_text())


def inputs_of(name):
    return SimpleNamespace(**{key: np.array(v) for key, v in CASES[name]["inputs"].items()})


def check(expected, **found):
    assert found.keys() == expected.keys()
    for key, value in found.items():
        np.testing.assert_allclose(plain(value), expected[key], atol=1e-12, err_msg=key)
