"""Checks the exercises of the lessons in this folder."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np


class UnansweredError(NotImplementedError):
    pass


def your_answer(*_useful: object) -> NoReturn:
    """Stands for an expression that the student writes. Its arguments are what that may need."""
    raise UnansweredError("Replace your_answer(...) with an expression.")


def check(attempt: Callable[[], Any], expected: Any, hint: str, tolerance: float = 1e-6) -> None:
    """Print whether `attempt()` gives `expected`. A wrong answer does not stop Run All."""
    try:
        answer = np.asarray(attempt())
    except UnansweredError:
        print("Not answered yet.")
        return
    expected = np.asarray(expected)
    if answer.shape != expected.shape:
        print(f"✗ The answer has shape {answer.shape}, and should have {expected.shape}. {hint}")
    elif answer.dtype.kind not in "biufc":
        print(f"✗ The answer is not made of numbers. {hint}")
    # Relative to the largest entry, since a vanishing gradient is close to any other small one.
    elif np.all(np.abs(answer - expected) <= tolerance * np.abs(expected).max()):
        print("✓ Right.")
    else:
        print(f"✗ Not yet. {hint}")
