"""Running a function as CUDA kernels, and being sure that it did."""

import numpy as np
from codegen.natively import runners_of

import workbench as wb
from workbench.codegen.statements import Callback
from workbench.core.trees import map_leaves


def on(device, tree):
    """Its NumPy arrays as `wb.Array`s on a GPU, with the same strides."""

    def moved(x):
        if type(x) is not np.ndarray:
            return x
        if x.base is None or x.flags.c_contiguous or not x.ndim:
            return wb.array(x, device=device)
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        steps = tuple(slice(None, None, int(np.sign(x.strides[axis]))) for axis in order)
        ordered = np.repeat(x.transpose(order)[steps], 2, -1)  # which leaves gaps
        whole = wb.array(np.ascontiguousarray(ordered), device=device)
        return whole[..., ::2][steps].transpose(np.argsort(order))

    return map_leaves(moved, tree)


def left_to_cupy(cached):
    """The ops of its last call that no generated kernel computed."""
    plan = cached.last_entry.program.plan()
    ops = [x.op for x in plan.steps.nodes if x.op != "native" and not x.primitive.view]
    for runner in plan.runners:
        ops += ["declined"] * runner.declined + [runner.why_not] * (runner.latest is None)
        pieces = runner.latest.listing.pieces if runner.latest else ()
        ops += [each.statement.node.op for each in pieces if type(each.statement) is Callback]
    return ops


def executable_of(cached):
    (runner,) = runners_of(cached)
    return runner.latest


def launched(device, function, *args, allow=(), replays=True):
    """The results of the third call. The second compiles, and the third replays its graphs."""
    cached, args = wb.cached(function), on(device, args)
    with np.errstate(all="ignore"), wb.device(device):
        results = [cached(*args) for _ in range(3)][-1]
    assert cached.cache_info().hits == 2
    assert set(left_to_cupy(cached)) <= set(allow), left_to_cupy(cached)
    for runner in runners_of(cached) if replays else ():
        assert runner.latest.graph_count and runner.latest.why_plain is None
    return results
