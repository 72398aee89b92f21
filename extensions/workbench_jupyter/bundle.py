"""Packs the front end for anywidget, which takes one ES module and one style sheet."""

import json
import zlib
from pathlib import Path

STATIC = Path(__file__).with_name("static")


def module() -> str:
    """The loader, followed by a call that gives it the source of every other module."""
    sources = {path.name: path.read_text("utf-8") for path in sorted(STATIC.glob("*.js"))}
    loader = sources.pop("loader.js")
    packed = json.dumps(sources)
    # Every widget on a page shares one copy of the modules, as a browser never unloads them.
    shared = f"globalThis[Symbol.for('workbench-{zlib.crc32(packed.encode())}')]"
    return f"{loader}\nexport default (await ({shared} ??= load({packed}, 'main.js'))).default;\n"


def style_sheet() -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(STATIC.glob("*.css")))
