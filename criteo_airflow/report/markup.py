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

FOLDER = Path(__file__).with_name("templates")
SCRIPT = (FOLDER / "live.js").read_text()


def _code(message: str) -> Markup:
    """Our messages put commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


TEMPLATES = Environment(
    loader=FileSystemLoader(FOLDER),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    code=_code,
    duration=figures.duration,
    quoted=shlex.quote,
    metric=figures.metric,
    moment=figures.moment,
    whole="{:,}".format,
)
TEMPLATES.globals.update(
    script=Markup(SCRIPT),
    script_hash=base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode(),
)


def render(template: str, **values: Any) -> bytes:
    html = TEMPLATES.get_template(template).render(now=datetime.now(UTC), **values)
    # A file's name may hold bytes that are not UTF-8.
    return html.encode(errors="replace")
