"""Which iteration each op ran in. The programs log the truth themselves, through `op`."""

import argparse
import asyncio.base_events
import subprocess
import sys
from pathlib import Path
from types import CodeType

import numpy as np
import pytest

import workbench as wb
from workbench.core.flow import flow_of

PROGRAMS = []


def program(inferred=False):
    return lambda function: PROGRAMS.append(pytest.param(function, inferred, id=function.__name__))


@program()
def nested(op, xs):
    for rows, columns in [(2, 3), (3, 2)]:
        for i in range(rows):
            for j in range(columns):
                op(rows - 2, i, j)


@program()
def branches_and_gaps(op, xs):
    for t in range(9):
        if t in (2, 6):
            op(t)
        if t in (3, 6):
            op(t)
        if t == 4:
            continue
        if t == 7:
            op(t)
            break
    else:
        op(-1)
    op()


@program()
def comprehensions(op, xs):
    [op(i, j) for i in range(3) for j in range(2) if i != j]
    {t: [op(t, u) for u in (0, 1)] for t in range(2)}
    list(op(t) for t in range(4) if t % 2)  # noqa: C400


@program()
def kinds_of_iterable(op, xs):
    for t, _ in enumerate(np.zeros((3, 2))):
        t and op(t)
    for t, _ in zip(range(3), "abc", strict=True):
        t and op(t)
    for t in {0: 0, 1: 1, 2: 2}.values():
        t and op(t)
    for t in reversed([2, 1, 0]):
        t and op(t)
    for t in range(5, 12, 3):
        t > 5 and op((t - 5) // 3)
    for t, _ in enumerate(letter for letter in "abc"):
        t and op(t)
    for t, _ in enumerate(xs):
        t and op(t)
    for t in (growing := [0]):
        op(t)
        growing += [t + 1] * (t < 3)


@program()
def exceptions(op, xs):
    for t in range(3):
        try:
            with np.errstate():
                for u in range(3):
                    op(t, u)
                    1 // (u - t)
        except ZeroDivisionError:
            op(t)
        finally:
            op(t)


@program()
def helper_without_a_loop(op, xs):
    op(), op()
    op()


@program(inferred=True)
def while_with_branches(op, xs):
    t = 0
    while t < 5:
        if t in (0, 1, 4):
            op(t)
        else:
            op(t)
        t += 1


@program(inferred=True)
def while_with_continue(op, xs):
    t = -1
    while True:
        t += 1
        if t % 2 == 0:
            op(t)
            continue
        op(t)
        if t == 3:
            break


@program(inferred=True)
def while_with_a_recorded_test(op, xs):
    t = 0
    while op(*[t] * (t < 3)) and t < 3:
        op(t)
        t += 1


@program(inferred=True)
def for_in_while(op, xs):
    t = 0
    while t < 3:
        for u in range(2):
            op(t, u)
        t += 1


@program(inferred=True)
def while_in_while_is_flat(op, xs):
    t = 0
    while t < 6:
        while True:
            op(t)
            t += 1
            if t % 3 == 0:
                break


@program(inferred=True)
def shared_iterator(op, xs):
    items = iter(range(7))
    next(items)
    for t in items:
        op(t // 2)
        next(items)


@program(inferred=True)
def while_with_several_ops_at_one_instruction(op, xs):
    t = 0
    while t < 3:
        a, b, c = xs
        sum([a, b, c])
        op(t)
        t += 1


@program(inferred=True)
def while_around_an_iterator_that_is_not_held(op, xs):
    t = 0
    while t < 3:
        for i, _ in enumerate(k for k in range(2)):
            op(t, i)
        for i, _ in enumerate(filter(None, [1, 1])):
            op(t, i)
        t += 1


@program(inferred=True)
def reversed_list_that_shrinks(op, xs):
    stack = [2, 1, 0]
    for t in reversed(stack):
        stack.pop()
        op(t)


@program()
def while_in_a_for_in_a_finally(op, xs):
    try:
        xs.sum()
    finally:
        for t in range(2):
            k = 0
            while k < 2:
                op(t, k)
                k += 1


@program()
def finally_after_a_return(op, xs):
    try:
        for t in range(3):
            op(t)
            if t:
                return iter([1, 2])
    finally:
        op()


@pytest.mark.parametrize(("function", "inferred"), PROGRAMS)
def test_iterations(function, inferred):
    w, xs, truth = wb.variable(1.0), wb.variable(np.ones(3)), []

    def op(*iteration):
        truth.append(iteration)
        return np.cos(w)

    with wb.record() as tape:
        function(op, xs)
    assert [node.iteration for node in tape.nodes if node.op == "cos"] == truth
    assert bool(tape.loops) == any(truth)
    assert all(loop.inferred == inferred for loop in tape.loops)


def test_rows_of_a_tracked_array_and_library_calls():
    xs = wb.variable(np.arange(6.0).reshape(3, 2))
    with wb.record() as tape:
        for x, y in zip(xs, xs * 2, strict=True):
            spread = np.var(x + y)
    (loop,) = tape.loops
    assert [[node.op for node in loop.nodes(t)] for t in range(len(loop))] == 3 * [
        ["getitem", "getitem", "add", "var"]
    ]
    assert loop.header == "for x, y in zip(xs, xs * 2, strict=True)"
    assert loop.values("spread")[-1] == spread


def test_rows_fetched_backwards_or_in_vain():
    xs = wb.variable(np.arange(4.0))
    with wb.record() as tape:
        for x in reversed(xs):
            y = 2 * x
        for a, b in zip(xs, xs[1:], strict=False):  # noqa: RUF007
            y = a + b
    backwards, pairs = tape.loops
    assert [[node.value for node in backwards.nodes(t)] for t in range(4)] == [
        [row, 2 * row] for row in (3, 2, 1, 0)
    ]
    assert pairs.values("y").tolist() == [1, 3, y.item()]


@pytest.mark.parametrize("arguments", ["300 360", "0 10 trace", "10 20 cell"])
def test_random_programs(arguments):
    # In a process of their own, for a wrong read of the stack would be a crash.
    script = Path(__file__).with_name("looping_programs.py")
    done = subprocess.run([sys.executable, script, *arguments.split()], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_sum_of_a_generator_folds_with_it():
    w = wb.variable(2.0)
    with wb.record() as tape:
        sum(w * t for t in range(3))
    assert [node.iteration for node in tape.nodes[1:]] == [(0,), (0,), (1,), (1,), (2,), (2,)]


def test_a_loop_inside_a_generator():
    def states(h):
        for _ in range(3):
            h = h * h
            yield h

    with wb.record() as tape:
        for h in states(wb.variable(2.0)):
            h + 1
    assert [node.iteration for node in tape.nodes[1:]] == [(0,), (0,), (1,), (1,), (2,), (2,)]


def test_a_generator_is_closed_on_time_and_may_record_as_it_closes():
    w, closed = wb.variable(1.0), []

    def items():
        try:
            yield from range(3)
        finally:
            closed.append(w * 2)

    with wb.record():
        for _ in enumerate(items()):
            w * 3
            break
        assert len(closed) == 1
        with pytest.raises(ZeroDivisionError):
            for _ in zip(items(), range(3), strict=True):
                for t in range(2):
                    w * (1 // (1 - t))
    assert len(closed) == 2


def test_a_loop_around_the_recording_is_none_of_its_own():
    w = wb.variable(1.0)
    for _ in range(2):
        with wb.record() as tape:
            w * 2
    assert tape.loops == []


def test_paths():
    def block(x):
        for _ in range(2):
            h = x * 2
        return h

    with wb.record() as tape:
        x = wb.variable(1.0)
        for _ in range(3):
            x = block(x)
    assert tape["block[1]/h[0]"].iteration == (1, 0)
    assert tape["block[1]/h"].iteration == (1, 1)


def test_a_trace_function_is_left_alone():
    def tracer(frame, event, argument):
        frame.f_locals  # noqa: B018  (as a debugger does)
        return tracer

    w, before = wb.variable(1.0), sys.gettrace()
    sys.settrace(tracer)
    try:
        with wb.record() as tape:
            for t in range(4):
                t % 2 and w * 2
            assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert [node.iteration for node in tape.nodes[1:]] == [(1,), (3,)]


@pytest.mark.parametrize("module", [argparse, asyncio.base_events])
def test_iterators_are_looked_for_within_the_stack(module):
    with open(module.__file__) as file:
        unseen, slots = [compile(file.read(), module.__file__, "exec")], []
    while unseen:
        code = unseen.pop()
        unseen += [each for each in code.co_consts if isinstance(each, CodeType)]
        for nest in set(flow_of(code).for_loops_at):
            slots += [0 <= loop.slot < code.co_stacksize - 1 for loop in nest]
    assert slots and all(slots)
