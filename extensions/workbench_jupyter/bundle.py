"""Packs the front end as one ES module, which is what anywidget and a saved page take."""

import base64
import json
import re
import zlib
from pathlib import Path

STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'from "\./([\w-]+\.js)";$', re.MULTILINE)


def module(entry: str = "main.js") -> str:
    """The loader, and a call that gives it the styles, `entry`, and all that this imports."""
    sources: dict[str, str] = {}
    wanted = [entry]
    while wanted:
        name = wanted.pop()
        if name not in sources:
            sources[name] = _read(name)
            wanted += _IMPORT.findall(sources[name])
    styles = "\n".join(_read(path.name) for path in sorted(STATIC.glob("*.css")))
    # Compressed, since each widget is sent its own copy.
    packed = zlib.compress(json.dumps([styles, sources, entry]).encode())
    # The widgets on a page share the one that came first, as a browser never unloads a module.
    shared = f"globalThis[Symbol.for('workbench-{zlib.crc32(packed)}')]"
    loading = f"unpack('{base64.b64encode(packed).decode()}').then(JSON.parse).then(load)"
    return f"{_read('bytes.js')}{_read('loader.js')}export default await ({shared} ??= {loading});"


def _read(name: str) -> str:
    return (STATIC / name).read_text("utf-8")
