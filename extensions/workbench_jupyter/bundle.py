"""Packs the front end for anywidget, which takes one ES module and one style sheet."""

import json
import re
import zlib
from pathlib import Path

STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'from "\./([\w-]+\.js)";$', re.MULTILINE)


def module(entry: str = "main.js") -> str:
    """The loader, followed by a call that gives it `entry` and every module that this imports."""
    sources: dict[str, str] = {}
    wanted = [entry]
    while wanted:
        name = wanted.pop()
        if name not in sources:
            sources[name] = (STATIC / name).read_text("utf-8")
            wanted += _IMPORT.findall(sources[name])
    loader = (STATIC / "loader.js").read_text("utf-8")
    packed = json.dumps(sources).replace("<", r"\u003c")  # Safe inside a page's <script> too.
    # Every widget on a page shares one copy of the modules, as a browser never unloads them.
    shared = f"globalThis[Symbol.for('workbench-{zlib.crc32(packed.encode())}')]"
    return f"{loader}\nexport default (await ({shared} ??= load({packed}, '{entry}'))).default;\n"


def style_sheet() -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(STATIC.glob("*.css")))
