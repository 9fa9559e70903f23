"""The inspector, as one document.

It holds no data, and needs no other file. So it can be the body of a 401 beyond loopback, and sign in from there.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files

SCRIPTS = (  # joined into one module
    *("dom.js", "client.js", "calls.js", "chart.js", "costs.js", "list.js", "contents.js", "checkpoint.js"),
    *("latest.js", "search.js", "failures.js", "actions.js", "session.js", "main.js"),
)


@dataclass(frozen=True, slots=True)
class Page:
    html: str
    policy: str  # its content security policy


def assemble() -> Page:
    style, script = _read("style.css"), "\n".join(map(_read, SCRIPTS))
    html = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    html = html.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
    return Page(html, policy)


def _read(name: str) -> str:
    return files("onward.inspector").joinpath("static", name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
