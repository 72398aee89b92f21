"""Draws workbench's tapes in Jupyter. The library imports this only when something is shown."""

from workbench_jupyter.magics import load_ipython_extension
from workbench_jupyter.showing import display, show

__all__ = ["display", "load_ipython_extension", "show"]
