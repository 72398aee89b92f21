"""NumPy's functions for `wb.Array`s, one file for each family. Importing declares them."""

from workbench.ops import (  # noqa: F401
    arithmetic,
    complex_parts,
    joining,
    logic,
    methods,
    products,
    reductions,
    selection,
    shapes,
    transcendental,
)
