"""Experiments that find out whether a recorded `backward` can be differentiated.

A recording shows only what `backward` did with tracked arrays. These run the user's code again to
see the rest. Neither compares it with the true derivative, so a deliberately different one passes.
"""

import functools
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import workbench.random
from workbench.core import devices
from workbench.core.errors import GraphError
from workbench.core.op import Value
from workbench.core.sites import Source
from workbench.core.trees import Path
from workbench.custom.attributes import INPUT, OTHER, Saved, copied, leaves_by_path
from workbench.custom.call import CustomCall
from workbench.custom.running import as_saved, run_backward, run_forward


def constant_ids(call: CustomCall) -> set[int]:
    """The `id`s of the values that `forward` was given as settings or as other arguments."""
    attributes, rewritten = call.attributes, call.cls._rewritten_settings
    given = {
        name: attributes.settings[name].containers if name in attributes.settings else value
        for name, value in attributes.before.items()
        if name not in rewritten
    }
    return set(map(id, leaves_by_path((given, call.others, call.options)).values()))


class Probe:
    """One run of a call's `backward`, with its raw gradients and results.

    `inputs` has None for those that the tape did not keep, and `varying` marks the tracked ones.
    """

    def __init__(
        self,
        call: CustomCall,
        inputs: list[Value],
        varying: list[bool],
        gradients: list[Value],
        shares: list[Value],
    ) -> None:
        self.call, self.inputs, self.varying = call, inputs, varying
        self.gradients, self.shares = gradients, shares
        self.wanted = [share is not None for share in shares]
        self.is_linear = self.is_self_contained = False  # so far as is known
        self._rng = np.random.default_rng(0)
        for saved in call.kept:
            if saved.origin == INPUT:
                inputs[saved.index] = saved.value

    def __repr__(self) -> str:
        return f"{self.call.name}.backward"

    def require_linear(self) -> None:
        """B(c * (g + h)) must be c * (B(g) + B(h)), for a random h and a large negative c."""
        if self.is_linear:
            return
        given = [g for g in self.gradients if g is not None]
        eps = max(_eps(each) for each in (*given, *self.shares) if each is not None)
        factor = -(2.0**20) if eps < 1e-4 else -8.0  # half precision has little room
        noise = [None if g is None else self._noise(g) for g in self.gradients]
        sums = [
            None if g is None else factor * (g + h)
            for g, h in zip(self.gradients, noise, strict=True)
        ]
        of_noise, of_sums = self._backward(noise), self._backward(sums)
        for *parts, whole in zip(self.shares, of_noise, of_sums, strict=True):
            if parts[0] is not None and not _adds_up(parts, whole, factor, eps**0.5):
                raise self._error(
                    "has no forward derivative (wb.jvp), because its backward is not linear in its "
                    "gradients: it clips, normalises or ignores them, as with need_top_grad = "
                    "False. Use wb.grad or wb.vjp, or make backward linear."
                )
        self.is_linear = True

    def require_no_hidden_state(self) -> None:
        """Run `forward` on other inputs, but give `backward` this call's saved values.

        Its result can then change only if state reached it by a way that the tape cannot see.
        """
        if self.is_self_contained:
            return
        # A zero gradient would hide what it multiplies, which a third derivative still needs.
        gradients = [None if g is None else g + (g == 0) * self._noise(g) for g in self.gradients]
        gradients = [None if g is None else np.nan_to_num(g, nan=1.0) for g in gradients]
        all_kept = all(each is not None for each in self.inputs)
        failure = None
        for moved, unmoved in self._nearby() if all_kept else self._made_up():
            try:
                try:
                    there = self._response(moved, gradients)
                finally:  # last, so that any such state ends up as the real call left it
                    here = self._response(unmoved, gradients)
            except Exception as error:  # such as inputs outside the domain of forward
                failure = error
                continue
            failure = None
            if all(map(_same, here, there)):
                self.is_self_contained = True
                return
            if not all_kept:
                break
        advice = "Save the inputs or outputs themselves, and recompute the rest in backward."
        if not all_kept:
            advice += " Large inputs that it does not save were not kept, so random ones were used."
        if failure is not None:
            raise self._error(
                "has no second derivative that can be trusted, because it raised the error above "
                f"when it ran on other inputs, to see whether it keeps hidden state. {advice}"
            ) from failure
        raise self._error(
            "has no second derivative, because its backward depends on state that forward left out "
            "of the tape's sight: in a global, a closure, or a buffer or object from the "
            f"constructor; or on random numbers. {advice}"
        )

    def _nearby(self) -> Iterator[tuple[list[Value], list[Value]]]:
        """A step each way: at a tie or a kink, one of them may change an index that it saves."""
        steps = [
            _eps(x) ** (1 / 3) * (1 + np.abs(x)) * self._outward(x) if varies else None
            for x, varies in zip(self.inputs, self.varying, strict=True)
        ]
        for sign in (1, -1):
            pairs = zip(self.inputs, steps, strict=True)
            yield (
                [x if dx is None else (x + sign * dx).astype(x.dtype) for x, dx in pairs],
                self.inputs,
            )

    def _outward(self, x: Value) -> Value:
        """A random direction that keeps signs, and keeps a stack of symmetric matrices so."""
        size = self._rng.uniform(0.5, 1, x.shape)
        if x.ndim > 1 and x.shape[-1] == x.shape[-2]:
            size = (size + size.swapaxes(-1, -2)) / 2
        sign = np.sign(x)
        return (sign + (sign == 0)) * self._placed(size)

    def _made_up(self) -> Iterator[tuple[list[Value], list[Value]]]:
        """Two unrelated sets of inputs: of either sign, or, should forward refuse, positive."""

        def inputs(draw: Any, whole_number: int) -> list[Value]:
            return [
                self._placed(
                    np.asarray(draw(size=spec.shape), spec.dtype)
                    if spec.dtype.kind in "fc"
                    else np.full(spec.shape, whole_number, spec.dtype)
                )
                if x is None or varies
                else x
                for x, varies, spec in zip(
                    self.inputs, self.varying, self.call.input_specs, strict=True
                )
            ]

        for draw in (self._rng.normal, self._rng.uniform):
            yield inputs(draw, 0), inputs(draw, 1)

    def _response(self, inputs: Sequence[Value], gradients: list[Value]) -> list[Value]:
        call = self.call
        instance = call.instance_with(call.attributes.for_rerun())
        args, options = copied((call.arguments_with(inputs), call.options))
        with _draws_undone(call), np.errstate(all="ignore"):
            rerun = run_forward(instance, args, call.training, options, call.positions)[1]
            rerun.site = call.site
            # What the recording takes for a constant comes from the new run, to test just that.
            constants = constant_ids(call)
            visible = {
                path: saved
                for path, saved in call.saved_by_path().items()
                if saved.origin != OTHER or saved.index not in constants
            }

            def present(saved: Saved, path: Path) -> Any:
                return as_saved(visible.get(path, saved))

            return run_backward(rerun, gradients, self.wanted, present)

    def _backward(self, gradients: list[Value]) -> list[Value]:
        with _draws_undone(self.call), np.errstate(all="ignore"):
            return run_backward(self.call, gradients, self.wanted)

    def _noise(self, like: Value) -> Value:
        real, imaginary = self._rng.normal(size=(2, *like.shape))
        noise = real + 1j * imaginary if like.dtype.kind == "c" else real
        return self._placed(np.asarray(noise, like.dtype))

    def _placed(self, array: Any) -> Value:
        return devices.move(array, self.call.device or "cpu")

    def _error(self, why: str) -> GraphError:
        return GraphError(
            f"{self.call.name} {why} The call was made at {Source.at(*self.call.site)}"
        )


def _eps(value: Value) -> float:
    return float(np.finfo(value.dtype).eps)


def _same(here: Value, there: Value) -> bool:
    """Equal, but for the last bits, which a parallel sum may round differently each time."""
    if here is None or there is None:
        return here is there
    return bool(np.allclose(here, there, rtol=4 * _eps(here), atol=0, equal_nan=True))


def _adds_up(parts: list[Value], whole: Value, factor: float, tolerance: float) -> bool:
    if whole is None or parts[1] is None:
        return False
    first, second, whole = (devices.host_view(x).astype(complex) for x in (*parts, whole))
    finite = np.isfinite(first) & np.isfinite(second) & np.isfinite(whole)
    first, second, whole = first[finite], second[finite], whole[finite] / factor
    scale = np.max(np.abs(first) + np.abs(second), initial=0)
    return bool(np.all(np.abs(first + second - whole) <= tolerance * scale))


@contextmanager
def _draws_undone(call: CustomCall) -> Iterator[None]:
    """Rewind the random streams in sight, so that each run draws alike and the program as ever."""
    given = leaves_by_path((call.attributes.before, call.others, call.options)).values()
    streams: list[tuple[Any, Any]] = [
        (np.random.set_state, np.random.get_state(legacy=False)),
        (random.setstate, random.getstate()),
        (workbench.random.rewind, workbench.random.position()),
    ]
    for each in given:
        if isinstance(each, np.random.Generator):
            bits = each.bit_generator
            streams.append((functools.partial(setattr, bits, "state"), bits.state))
        elif isinstance(each, np.random.RandomState):
            streams.append((each.set_state, each.get_state(legacy=False)))
    try:
        yield
    finally:
        for rewind, position in streams:
            rewind(position)
