"""Matplotlib figures as inline SVG that takes its colours and its font from the page."""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from criteo_airflow.report.parts import Chart

# Stand-ins, which the finished SVG exchanges for the style sheet's variables.
MAIN, SECOND, ALARM, MUTED, RULE, INK = (f"#00000{n}" for n in range(1, 7))
VARIABLES = {
    MAIN: "main",
    SECOND: "second",
    ALARM: "bad",
    MUTED: "muted",
    RULE: "rule",
    INK: "ink",
}
DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": (0, (4, 3))}
# In points. A chart is as wide as a phone, so its text is never scaled down by much.
WIDTH, HEIGHT = 340, 200
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 11,
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": RULE,
    "lines.linewidth": 1.8,
    "lines.markeredgewidth": 0,
    "lines.markersize": 5.5,
    "text.color": INK,
    "xtick.bottom": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.left": False,
}

Words = Callable[[float], str]


def style() -> AbstractContextManager[None]:
    """Charts are drawn within this. A user's matplotlibrc has no say in them."""
    defaults = {**matplotlib.rcParamsDefault}
    del defaults["backend"]
    return matplotlib.rc_context(defaults | STYLE)


def canvas(x_label: str = "", *, left: int = 50, right: int = 14) -> Axes:
    """The margins are fixed, because measuring text would double the time that a chart takes."""
    bottom = 40 if x_label else 24
    box = (left / WIDTH, bottom / HEIGHT, 1 - (left + right) / WIDTH, 1 - (bottom + 10) / HEIGHT)
    axes = Figure(figsize=(WIDTH / 72, HEIGHT / 72)).add_axes(box)
    axes.set_xlabel(x_label)
    axes.xaxis.set_label_coords(0.5, -26 / (HEIGHT - bottom - 10))
    # A position of their own keeps Matplotlib from measuring the ticks to place these.
    axes.yaxis.set_label_coords(0, 0)
    axes.set_title("", y=1)
    return axes


def scale(
    axis: Axis, words: Words, *, whole: bool = False, grid: bool = True, most: int = 5
) -> None:
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(numticks=most))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))
    axis.grid(grid)


def by_day(numbers: Sequence[int]) -> Axes:
    axes = canvas("day")
    axes.set_xlim(min(numbers) - 0.7, max(numbers) + 0.7)
    scale(axes.xaxis, "{:.0f}".format, whole=True, grid=False)
    if max(numbers) - min(numbers) < 8 and max(numbers) < 1000:
        axes.set_xticks(numbers)
    return axes


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """One row per name, from the top. A few rows keep the height that more would have."""
    axes.set_yticks(range(len(names)), names)
    spare = max(3 - len(names), 0) / 2
    axes.set_ylim(len(names) - 0.4 + spare, -0.6 - spare)


def labelled_bars(values: Mapping[str, float], words: Words) -> Axes:
    axes = canvas(left=70, right=62)
    axes.barh(range(len(values)), list(values.values()), 0.56, color=MAIN)
    for row, value in enumerate(values.values()):
        label(axes, words(value), value, row, (6, 0), va="center")
    name_rows(axes, list(values))
    axes.set_xticks([])
    axes.set_xlim(0, max(values.values()) or 1)
    axes.spines["bottom"].set_visible(False)
    return axes


def label(
    axes: Axes, text: str, x: float, y: float, offset: tuple[int, int], **options: Any
) -> None:
    axes.annotate(text, (x, y), offset, textcoords="offset points", **options)


def shortened(name: str, width: int) -> str:
    """On one line, and about as wide as so many Latin letters. It keeps both ends."""
    name = "".join(each if each.isprintable() else " " for each in name)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in name)
    if len(name) + wide <= width:
        return name
    kept = (width - 1) * len(name) // (len(name) + wide)
    return f"{name[: kept - kept // 2]}…{name[-(kept // 2) :]}"


def _restyled(tag: re.Match[str]) -> str:
    """Only tags change, since the text between them may be a user's."""
    text = re.sub(r'(?<=<g) id="[^"]*"|font-family: [^;"]*;? ?', "", tag[0])
    for colour, variable in VARIABLES.items():
        text = text.replace(colour, f"var(--{variable})")
    return text


def finish(axes: Axes, title: str, note: str, legend: Mapping[str, str] | None = None) -> Chart:
    assert isinstance(axes.figure, Figure)
    file = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    # Salted by the title, the ids of markers and clip paths differ from chart to chart.
    with matplotlib.rc_context({"svg.hashsalt": title + note}), warnings.catch_warnings():
        # The browser draws the text, in a font that has the letters.
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from|Matplotlib currently does not support"
        )
        axes.figure.savefig(file, format="svg", transparent=True, metadata=blank)
    body = file.getvalue().partition("</defs>")[2]
    body = re.sub(r"\s*\n\s*", " ", re.sub("<[^>]*>", _restyled, body))
    opening = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">')
    # Matplotlib escapes the text that it writes.
    svg = opening.format(WIDTH, HEIGHT, f"{title}. {note}") + Markup(body)
    return Chart(title, note, svg, {name: VARIABLES[each] for name, each in (legend or {}).items()})
