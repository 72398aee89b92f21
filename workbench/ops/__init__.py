"""NumPy's functions for `wb.Array`s, one file for each family. Importing a file declares them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
