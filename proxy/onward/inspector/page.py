"""The inspector's web page, assembled from the files in `static/` into one document.

The page holds no data and needs no other file. So it can be the body of a 401, and let the user sign in from there. Its
content security policy allows only its own script and style sheet, by their hashes.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files

# These are joined into one JavaScript module, in this order.
SCRIPT_FILES = (
    "dom.js",
    "client.js",
    "calls.js",
    "chart.js",
    "costs.js",
    "list.js",
    "contents.js",
    "checkpoint.js",
    "latest.js",
    "search.js",
    "failures.js",
    "actions.js",
    "session.js",
    "main.js",
)


@dataclass(frozen=True, slots=True)
class InspectorPage:
    """The page's HTML, and the value of the Content-Security-Policy header to send with it."""

    html: str
    content_security_policy: str


def build_page() -> InspectorPage:
    """Inline the style sheet and the scripts into `index.html`."""
    style = _read_static("style.css")
    script = "\n".join(map(_read_static, SCRIPT_FILES))
    html = _read_static("index.html")
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    directives = (
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
    return InspectorPage(html, "; ".join(directives))


def _read_static(name: str) -> str:
    return files("onward.inspector").joinpath("static", name).read_text("utf-8")


def _hash_source(source: str) -> str:
    """Return the expression by which a content security policy allows exactly this inline source."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
