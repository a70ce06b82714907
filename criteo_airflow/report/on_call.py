"""The on-call page: how each line stands now."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from criteo_airflow.lines.line import Line
from criteo_airflow.lines.summary import line_summary
from criteo_airflow.report import daily, drawing, problems
from criteo_airflow.report.markup import render
from criteo_airflow.report.page import ListedRun, Live
from criteo_airflow.report.parts import Section
from criteo_airflow.report.problems import Problem
from criteo_airflow.report.verdict import Tone

LISTED_DAYS, CHARTED_DAYS = 14, 90
TONES: list[Tone] = ["bad", "warn", "idle"]  # the worst first


@dataclass
class LineStatus:
    name: str
    store: str
    dag_id: str
    is_paused: bool
    conf: dict[str, str] | None  # what leads a run to the line; None if the visitor may not trigger
    delay: timedelta = timedelta()  # from the end of a day to its run, as on a weekly schedule
    problems: list[Problem] = field(default_factory=list)
    is_changing: bool = False  # a skip or a rollback is under way
    # A line that has not begun, or cannot be read, has none of these.
    line: Line | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    section: Section | None = None

    @property
    def tone(self) -> Tone:
        return self.worst_first[0].tone if self.problems else "idle"

    @property
    def worst_first(self) -> list[Problem]:
        return sorted(self.problems, key=lambda problem: TONES.index(problem.tone))

    def read(self, line: Line) -> None:
        """Matplotlib's settings are global, so only one thread at a time may call this."""
        days = daily.learned_days(line)
        summary = line_summary(line, [day.number for day in days[-LISTED_DAYS:]])
        self.problems += problems.of_line(line, summary, self.delay)
        if days:
            with drawing.style():
                charts = daily.quality_charts(days[-CHARTED_DAYS:])
            table = daily.table(line, days[-LISTED_DAYS:], is_open=False)
            self.section = Section("", "", charts, [table])
        self.line, self.summary = line, summary


def page_of(lines: Sequence[LineStatus], listed: Sequence[ListedRun]) -> bytes:
    worst_first = sorted(lines, key=lambda each: TONES.index(each.tone))
    return render("on_call.html", lines=worst_first, listed=listed, live=Live(listed))
