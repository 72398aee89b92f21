"""Draws workbench's tapes in Jupyter. The library imports this only when something is shown."""

import os
from pathlib import Path

from workbench_jupyter.magics import load_ipython_extension
from workbench_jupyter.showing import display, show

__all__ = ["display", "load_ipython_extension", "save_html", "show"]


def save_html(shown: object, path: str | os.PathLike[str]) -> Path:
    from workbench_jupyter.saving import save_page  # It imports every kind of view.

    return save_page(shown, Path(path))
