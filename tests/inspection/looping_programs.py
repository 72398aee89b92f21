"""Seeded random Python programs that count their own iterations, to check folding against.

`python looping_programs.py FIRST LAST [trace|cell]` checks a range of seeds. It needs no pytest.
"""

import asyncio
import contextlib
import linecache
import random
import re
import sys

import numpy as np

import workbench as wb

ITERABLES = [
    *["range({n})"] * 4,
    "range(2, {n} + 2)",
    "range(one, {n} + 1)",
    "reversed(range({n}))",
    "[0] * {n}",
    "reversed([0] * {n})",
    "reversed((0,) * {n})",
    "'a' * {n}",
    "dict.fromkeys(range({n})).items()",
    "reversed(dict.fromkeys(range({n})))",
    "set(range({n}))",
    "np.zeros({n})",
    "wb.array(np.zeros({n}))",
    "zip(range({n}), 'abcd')",
    "map(str, range({n}))",
    "enumerate([0] * {n}, 1)",
    "enumerate(k for k in range({n}))",
    "zip([0] * {n}, (k for k in range(9)))",
    "zip(*[iter([0] * 2 * {n})] * 2)",
    "filter(None, [0, 1] * {n})",
    "(k for k in range({n}))",
]
GENERATORS = ["{}()", "enumerate({}())", "zip(range(9), {}())"]


class Writer:
    """`around` lists the loops that a line runs in, each with 1 if it runs to fetch an item."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = iter(range(1, 10_000))

    def op(self, around):
        made = self.random.choice(
            ["x * 1.0", "np.sin(x)", "double(x)", "np.var(x)", "np.add(*[x, x], **{})"]
        )
        return f"note({made}, {around})"

    def iterable(self):
        return self.random.choice(ITERABLES).format(n=self.random.choice([0, 1, 2, 3, 3]))

    def expression(self, around, depth=2):
        kind = self.random.randrange(6) if depth else 0
        if kind < 2:
            return self.op(around)
        if kind == 2:
            first, second = (self.expression(around, depth - 1) for _ in range(2))
            return f"({first} if coin() else {second})"
        if kind == 3:
            return f"(lambda *a: {self.op(around)})(1, *[{self.expression(around, depth - 1)}])"
        loops = [next(self.numbers) for _ in range(self.random.choice([1, 1, 2]))]
        clauses = " ".join(
            f"for i{loop} in {self.iterable()} if tick({loop}, {loops[at + 1 :]})"
            + self.random.choice(["", " if coin()", f" if (lambda: i{loop})"])
            for at, loop in enumerate(loops)
        )
        item = self.expression([*around, *((loop, 0) for loop in loops)], depth - 1)
        shape = self.random.choice(["[{} {}]", "{{0: {} {}}}", "list({} {})", "{{id({}) {}}}"])
        return f"(start({loops[0]}), {shape.format(item, clauses)})"

    def block(self, around, depth, allowed):
        count = self.random.choice([1, 2, 2, 3])
        lines = [line for _ in range(count) for line in self.statement(around, depth, allowed)]
        return ["    " + line for line in lines]

    def statement(self, around, depth, allowed):
        def block(inside=around, allowed=allowed):
            return self.block(inside, depth - 1, allowed)

        def sometimes(head):
            return [head, *block()] if self.random.random() < 0.3 else []

        simple = ["op", "op", "op", "raise", *sorted(allowed)]
        compound = ["for", "while", "if", "try", "with", "match", "def", "generator", "class"]
        kind = self.random.choice(simple + (compound + ["for"] * 4 + ["async"]) * (depth > 0))
        n = next(self.numbers)
        inside, looping = [*around, (n, 0)], allowed | {"break", "continue"}
        match kind:
            case "op":
                return [f"y = {self.expression(around)}"]
            case "raise":
                return ["if coin() and coin() and coin(): raise Oops"]
            case "break" | "continue" | "yield":
                return [f"if coin(): {kind}"]
            case "await":
                return ["await asyncio.sleep(0)"]
            case "return":
                value = self.random.choice(["", "x", "iter([1, 2])", self.op(around)])
                return [f"if coin(): return {value}"]
            case "for" | "while":
                head = f"for i{n} in {self.iterable()}:"
                if kind == "while":
                    head = f"while fewer({n}, {self.random.randrange(4)}):"
                body = block(inside, looping)
                return [f"start({n})", head, f"    tick({n})", *body, *sometimes("else:")]
            case "if":
                return ["if coin():", *block(), *sometimes("else:")]
            case "try":
                caught = ["except Oops as error:", *block(), *sometimes("else:")]
                last = ["finally:", *block()]
                return ["try:", *block(), *self.random.choice([caught, last, caught + last])]
            case "with":
                manager = self.random.choice(["suppress(Oops)", f"Exit(lambda: {self.op(around)})"])
                return [f"with {manager}:", *block()]
            case "match":
                cases = ["case [True, *_]:", *block(), "case [_, {0: z}] if coin():", *block()]
                return ["match [coin(), {0: 1}]:", *("    " + line for line in cases)]
            case "def":
                head = [f"def f{n}(cell=1, *rest):", "    get = lambda: (cell, get)"]
                return [*head, *block(allowed={"return"}), f"f{n}()"]
            case "class":
                return [f"class C{n}:", *block(allowed=set()), "    def f(self): super()"]
            case "async":
                body = block(allowed={"return", "await"})
                return [f"async def f{n}():", *body, f"list(f{n}().__await__())"]
        # What a generator runs as it is closed is in no known iteration: `note` lets it be.
        source = self.block([*around, (n, 1)], depth - 1, {"return", "yield"})
        return [
            *[f"def g{n}():", "    yield", *source, f"start({n})"],
            f"for i{n} in {self.random.choice(GENERATORS).format(f'g{n}')}:",
            *[f"    tick({n})", *block(inside, looping)],
        ]


def write(seed):
    writer = Writer(seed)
    body = writer.block([], 3, {"return"} if seed % 2 else set())
    if seed % 2:
        return "\n".join(["def main():", *body, "with tape, suppress(Oops):", "    main()", ""])
    return "\n".join(["with tape, suppress(Oops):", *body, ""])


class Oops(Exception):
    pass


class Exit:
    def __init__(self, action):
        self.action = action

    def __enter__(self):
        pass

    def __exit__(self, *_):
        self.action()


def closing():
    error = sys.exception()
    while error is not None and not isinstance(error, GeneratorExit):
        error = error.__context__
    return error is not None


def execute(text, names):
    file = f"<program {hash(text)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    exec(compile(text, file, "exec"), names)


def check(seed, run=execute):
    """Returns how many exact indices were checked."""
    text, chance = write(seed), random.Random(seed)
    counts, runs, truth = {}, {}, {}

    def start(loop):
        counts[loop], runs[loop] = -1, object()

    def tick(loop, inner=()):
        counts[loop] += 1
        for each in inner:
            start(each)
        return True

    def note(result, around):
        if not closing():
            name = f"n{len(truth)}"
            truth[name] = {loop: (runs[loop], counts[loop] + ahead) for loop, ahead in around}
            wb.mark(result, name)

    tape = wb.record()
    names = {
        "np": np,
        "wb": wb,
        "asyncio": asyncio,
        "suppress": contextlib.suppress,
        "one": 1,
        "Oops": Oops,
        "Exit": Exit,
        "start": start,
        "tick": tick,
        "note": note,
        "x": wb.variable([1.0, 2.0]),
        "tape": tape,
        "double": lambda x: 2 * x,
        "coin": lambda: chance.random() < 0.5,
        "fewer": lambda loop, limit: counts[loop] + 1 < limit,
    }
    run(text, names)

    checked, unseen, found_for = 0, list(tape.loops), {}
    while unseen:
        loop = unseen.pop()
        unseen += loop.loops
        assert re.search(r"\d", loop.header), f"seed {seed}: {loop!r} at {loop.source}"
        number = int(re.search(r"\d+", loop.header)[0])
        for iteration in range(len(loop)):
            for node in (each for each in loop.nodes(iteration) if each.name in truth):
                where = f"seed {seed}, {loop!r}, {node.source}"
                assert number in truth[node.name], f"not in this loop: {where}"
                its_run, true = truth[node.name][number]
                if not loop.inferred:
                    assert iteration == true, f"iteration {iteration}, not {true}: {where}"
                    assert found_for.setdefault(loop, its_run) is its_run, f"merged runs: {where}"
                    assert found_for.setdefault(its_run, loop) == loop, f"a split run: {where}"
                    checked += 1
    return checked


def look_at_locals(frame, _event, _argument):
    """What a debugger does at each line."""
    if not frame.f_code.co_filename.startswith("<program"):
        return None
    len(frame.f_locals)
    return look_at_locals


def run_as_cell(text, names):
    from IPython import InteractiveShell

    shell = InteractiveShell.instance()
    shell.user_ns.update(names)
    shell.run_cell(text).raise_error()


if __name__ == "__main__":
    first, last, *mode = sys.argv[1:]
    if mode == ["trace"]:
        sys.settrace(look_at_locals)
    checked = failed = 0
    for seed in range(int(first), int(last)):
        try:
            checked += check(seed, run_as_cell if mode == ["cell"] else execute)
        except AssertionError as error:
            print(error, flush=True)
            failed += 1
    print(checked, "indices checked,", failed, "programs failed")
    sys.exit(failed > 0 or not checked)
