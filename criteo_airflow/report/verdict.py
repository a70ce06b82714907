"""What the page opens with: what was checked, and whether the model is better."""

from dataclasses import dataclass, field
from typing import Literal

from criteo_airflow.manifests.runs import MARKED_SUCCESS, RunRecord, Step
from criteo_airflow.report.figures import counted, moment
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.rows import days_of
from criteo_airflow.report.standing import Score, scores_of, standing
from criteo_airflow.report.stragglers import Straggler
from criteo_airflow.training.quality import warnings_about

Tone = Literal["good", "warn", "bad", "idle"]
SENSORS = ("vocab_sensor", "output_sensor")
OUTCOMES: dict[str, tuple[Tone, str]] = {
    "done": ("good", "passed"),
    "failed": ("bad", "failed"),
}
NAMED_STRAGGLERS = 3
CHECKED = "Row counts, file sizes and sampled rows passed their checks."


@dataclass(frozen=True)
class Check:
    name: str
    tone: Tone
    outcome: str
    finding: str = ""


@dataclass
class Verdict:
    tone: Tone
    status: str
    headline: str
    reason: str = ""
    rows: dict[str, int] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def verdict_on(data: ReportData, slow: list[Straggler]) -> Verdict:
    scores = scores_of(data)
    verdict = _without_new_output(data) or _finished(data, scores)
    verdict.rows, verdict.scores = _rows(data), scores
    if verdict.status != "Empty" and not _has_made_nothing(data.run):
        verdict.checks = _checks(data)
    verdict.warnings = _warnings(data, slow)
    if verdict.tone in ("good", "warn") and verdict.warnings:
        verdict.tone = "warn"
        verdict.status += f", with {counted(len(verdict.warnings), 'warning')}"
    return verdict


def _has_made_nothing(run: RunRecord | None) -> bool:
    """Whether it is a DAG run that has ended well without a data set."""
    if run is None or run.command or run.state != "succeeded":
        return False
    return not any(map(run.step, SENSORS))


def _without_new_output(data: ReportData) -> Verdict | None:
    if run := data.run:
        if failure := run.failure:
            return Verdict("bad", "Failed", f"The run {where_it_stopped(failure)}.", failure.note)
        if run.state == "running":
            return _still_running(run, data.airflow_state)
        if run.last_step == MARKED_SUCCESS:
            headline = "The run was marked as a success in Airflow before it had finished."
            return Verdict("warn", "Succeeded", headline)
        if job := run.result.get("job"):
            reason = (
                "Once all four jobs have run, `criteo preprocess` with the same flags checks and "
                "publishes the data set."
            )
            return Verdict("good", "Finished", f"The {job} job has finished.", reason)
        if run.last_step == "transform_fn":
            return Verdict("good", "Finished", "The transform_fn was written.")
        if _has_made_nothing(run):
            if run.is_daily and "day" not in run.result:  # it has skipped a day, or rolled back
                action = run.step("wait_for_day") or run.steps[0]
                return Verdict("good", "Succeeded", action.note)
            return Verdict("idle", "Skipped", "The run had nothing to do.", run.steps[-1].note)
        return None
    if data.dataset or data.model or data.lines:
        return None
    if data.fetched or data.parsed or data.damage:
        done = f"{counted(len(data.fetched), 'day')} fetched and {len(data.parsed):,} parsed"
        reason = f"The store has {done}. Run the command again to go on: finished work is kept."
        return Verdict("idle", "Unfinished", "There is no finished data set yet.", reason)
    return Verdict("idle", "Empty", "Nothing has run in this store yet.")


def where_it_stopped(failure: Step) -> str:
    return f"stopped {'' if failure.name.startswith('after ') else 'at '}{failure.name}"


def where_it_is(run: RunRecord) -> tuple[str, str]:
    """With what it waits for, or why it is tried again."""
    step = max(run.steps, key=lambda each: each.updated)
    where = {
        "running": f"is at {step.name}",
        "waiting": f"is waiting at {step.name}",
        "retrying": f"will try {step.name} again",
    }.get(step.state, f"has got past {step.name}")
    return where, step.note if step.state in ("waiting", "retrying") else ""


def _still_running(run: RunRecord, airflow_state: str | None) -> Verdict:
    where, note = where_it_is(run)
    if airflow_state:
        return Verdict("idle", airflow_state.capitalize(), f"The run {where}.", note)
    reason = (
        f"{note} It last moved at {moment(run.last_moved)}. If it is no longer running, it was "
        "stopped from outside: start it again, and finished work is kept."
    )
    return Verdict("idle", "Unfinished", f"The run {where}.", reason.strip())


def _finished(data: ReportData, scores: list[Score]) -> Verdict:
    passed = all(check.tone == "good" for check in _checks(data))
    checked = f"{CHECKED} " if passed and data.dataset and not data.damage else ""
    status = "Succeeded" if data.run and not data.run.command else "Finished"
    if (day := data.day) and day.model:
        fate = "promoted" if day.promoted else "not promoted"
        if any(day.model in line.rolled_back for line in data.lines):
            headline = f"{checked}The model of day {day.number} has been rolled back."
            return Verdict("warn", status, headline, day.verdict)
        headline = f"{checked}The model of day {day.number} was {fate}."
        return Verdict("good" if day.promoted else "warn", status, headline, day.verdict)
    if data.model is None:
        was_trained = data.run and "model_key" in data.run.result
        fate = "The model is no longer in the store." if was_trained else "No model was trained."
        return Verdict("good", status, checked + fate)
    is_well, sentences = standing(data.model, scores)
    return Verdict("good" if is_well else "warn", status, checked + sentences)


def _rows(data: ReportData) -> dict[str, int]:
    days = days_of(data)
    if not days:
        return {}
    bad_rows = sum(day.bad_rows for day in days)
    rows_in = sum(day.rows for day in days) + bad_rows
    if (dataset := data.dataset) is None:
        return {"in": rows_in, "set aside": bad_rows}
    rows = {"in": rows_in} | {str(name): split.rows for name, split in dataset.splits.items()}
    rows |= {"out": dataset.rows, "set aside": bad_rows}
    if dataset.train.left_out:
        rows["left out by --keep-negatives"] = dataset.train.left_out
    unused = rows_in - bad_rows - sum(split.rows_read for split in dataset.splits.values())
    return rows | ({"past --max-test-rows": unused} if unused > 0 else {})


def _checks(data: ReportData) -> list[Check]:
    if run := data.checked_by:
        return [_check(name, run.step(name)) for name in SENSORS]
    if data.is_published:
        finding = "Before the data set was published."
        return [Check(name, "good", "passed", finding) for name in SENSORS]
    return [Check(name, "idle", "not recorded") for name in SENSORS]


def _check(name: str, step: Step | None) -> Check:
    if step is None:
        return Check(name, "idle", "not reached")
    tone, outcome = OUTCOMES.get(step.state, ("idle", step.state))
    # A failure's reason is the first thing on the page already.
    return Check(name, tone, outcome, "" if tone == "bad" else step.note)


def _warnings(data: ReportData, slow: list[Straggler]) -> list[str]:
    warnings = [*data.damage, *(warnings_about(data.model) if data.model else [])]
    warnings += data.dataset.warnings if data.dataset else []
    if bad_rows := sum(day.bad_rows for day in days_of(data)):
        warnings.append(f"{counted(bad_rows, 'row')} could not be read, and had to be set aside.")
    if data.day and data.day.drift:
        warnings.append(f"The day was let in despite its drift: {'; '.join(data.day.drift)}.")
    warnings += filter(None, (line.staleness for line in data.lines))
    slow = [each for each in slow if not each.may_have_compiled]
    warnings += map(str, slow[:NAMED_STRAGGLERS])
    if more := len(slow[NAMED_STRAGGLERS:]):
        warnings.append(f"See Work, below, for {counted(more, 'more slow task')}.")
    return warnings
