"""Fills the templates. Whatever a value holds, it stays text."""

import base64
import hashlib
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from criteo_airflow.report import figures

# The only script, and only inside Airflow, which keeps its theme in the browser's local storage.
THEME_SCRIPT = """
const follow = () => { document.documentElement.dataset.theme = localStorage.getItem("theme"); };
follow();
addEventListener("storage", follow);
"""


def _code(message: str) -> Markup:
    """Our messages put commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    code=_code,
    quoted=shlex.quote,
    metric=figures.metric,
    moment=figures.moment,
    whole="{:,}".format,
)
TEMPLATES.globals.update(
    theme_script=Markup(THEME_SCRIPT),
    theme_hash=base64.b64encode(hashlib.sha256(THEME_SCRIPT.encode()).digest()).decode(),
)


def render(template: str, **values: Any) -> bytes:
    html = TEMPLATES.get_template(template).render(now=datetime.now(UTC), **values)
    # A file's name may hold bytes that are not UTF-8.
    return html.encode(errors="replace")
