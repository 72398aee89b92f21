"""The static picture that stands in for a widget when a notebook is read with no kernel."""

from __future__ import annotations

import base64
import html

NO_KERNEL_TEXT = "Run this cell for the interactive view."


def still_picture(
    view_id: str, svg: str | None, notices: list[str], caption: str = ""
) -> dict[str, str]:
    """A MIME bundle. The live widget hides it, by the class that holds `view_id`.

    JupyterLab shows no SVG output in a notebook that it does not trust, such as one just cloned,
    but it does show an image inside HTML. Exporters to other formats take the SVG.
    """
    if svg is None:
        text = " ".join(notices)
        markup, bundle = html.escape(text), {"text/plain": text}
    else:
        address = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        markup = f'<img alt="The recorded graph" src="{address}">'
        bundle = {"image/svg+xml": svg, "text/plain": "<picture of the recorded graph>"}
    above = caption and f"<p>{html.escape(caption)}</p>"
    name = f"wb-still-{view_id}"
    # With no kernel, JupyterLab leaves "model not found" in the output above. Nothing is wrong.
    orphan = f".jp-OutputArea-child:has(+ * .{name}) > .jp-OutputArea-output.jupyter-widgets"
    style = (
        f"<style>{orphan} {{ font-size: 0 }} "
        f"{orphan}::before {{ content: '{NO_KERNEL_TEXT}'; font-size: 13px }}</style>"
    )
    return {**bundle, "text/html": f'<div class="{name}">{style}{above}{markup}</div>'}
