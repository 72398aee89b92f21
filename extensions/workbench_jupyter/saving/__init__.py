"""Saves a view as one web page: the same front end, and in place of a kernel, its answers."""

from __future__ import annotations

import html
from pathlib import Path
from string import Template

from workbench_jupyter import bundle
from workbench_jupyter.saving.archive import Archive
from workbench_jupyter.saving.views import save_view

MAX_FILE_BYTES = 1_950_000
MAX_SECONDS = 20.0


def save_page(shown: object, path: Path) -> Path:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    script = bundle.module("saved-main.js")
    room = MAX_FILE_BYTES - len(script.encode())
    archive = Archive(room, MAX_SECONDS)
    save_view(shown, archive)
    page = Template((bundle.STATIC / "saved.html").read_text("utf-8")).substitute(
        title=html.escape(path.stem),
        script=script,
        omissions="".join(f"<li>{html.escape(text)}</li>" for text in archive.omissions),
        archive=archive.packed(),
    )
    path.write_bytes(page.encode(errors="xmlcharrefreplace"))
    return path
