"""Whether a day looks like the days before it, allowing for chance."""

import math
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from criteo_airflow.errors import Drifted
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import Figures, LineDay
from criteo_airflow.manifests.model import Metrics, ModelManifest
from criteo_airflow.settings.daily import GuardSettings
from criteo_airflow.training.quality import auc_error

USUAL_DAYS = 7
# A day of Criteo's has some seventy figures, and none of them should stop it by chance.
STANDARD_ERRORS, FIGURES = 4, 70
# Only a fall counts, and the variance that is taken for an AUC is its highest.
AUC_STANDARD_ERRORS = 3


class Sample(NamedTuple):
    value: float
    size: float  # the number of observations that it is worth


class Check(NamedTuple):
    is_far: Callable[[float, float], bool]  # given the new value and an old one
    variance: Callable[[float], float]  # of one observation, given the value
    form: str
    standard_errors: float = STANDARD_ERRORS

    def differs(self, new: Sample, old: Sample) -> bool:
        """By the limit, and by a pooled two-sample z-test."""
        pooled = (new.value * new.size + old.value * old.size) / (new.size + old.size)
        error = math.sqrt(max(self.variance(pooled), 0) * (1 / new.size + 1 / old.size))
        is_beyond_chance = abs(new.value - old.value) > self.standard_errors * error
        if is_beyond_chance and self.variance is _binomial:
            # The z-test overrates a rare event among few rows, and the likelihood ratio does not.
            deviance = _deviance(new, pooled) + _deviance(old, pooled)
            is_beyond_chance = deviance > self.standard_errors**2
        return is_beyond_chance and self.is_far(new.value, old.value)

    def drift(
        self, name: str, new: Sample, olds: list[Sample], when: str = "the day before"
    ) -> Iterator[str]:
        """A figure must differ from both the previous day's and the usual one.

        So one odd day that was let in does not stop the next, and a lasting change stops one day.
        """
        if not (olds := olds[-USUAL_DAYS:]):
            return
        sizes = [old.size for old in olds]
        # A median of many values is worth 2 / pi of them.
        size = median(sizes) * max(1, len(olds) * 2 / math.pi)
        last, usual = olds[-1], Sample(median(old.value for old in olds), size)
        if self.differs(new, last) and self.differs(new, usual):
            form = self.form
            usually = f", usually {usual.value:{form}}" * (len(olds) > 1)
            yield f"{name} {new.value:{form}} ({last.value:{form}} {when}{usually})"


def _by_factor(factor: float) -> Callable[[float, float], bool]:
    return lambda new, old: max(new, old) >= factor * min(new, old)


def _binomial(share: float) -> float:
    return share * (1 - share)


def _deviance(share: Sample, expected: float) -> float:
    outcomes = ((share.value, expected), (1 - share.value, 1 - expected))
    return 2 * share.size * sum(own * math.log(own / other) for own, other in outcomes if own > 0)


def _shares(day: Figures) -> dict[tuple[str, str], float]:
    kinds = {"missing": day.missing, "unknown": day.unknown, "with uncommon values": day.uncommon}
    return {(name, kind): share for kind, each in kinds.items() for name, share in each.items()}


def drift_of(day: Figures, earlier: list[Figures], limits: GuardSettings) -> list[str]:
    """What the rows alone show."""
    rows = Check(_by_factor(limits.drift_factor), lambda mean: mean, ",.0f")
    rate = Check(_by_factor(limits.drift_click_factor), _binomial, ".2%")
    earlier, shares = earlier[-USUAL_DAYS:], _shares(day)
    # More figures need more evidence each, for the same chance of a false alarm.
    errors = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(max(len(shares) / FIGURES, 1)))
    points = Check(
        lambda new, old: round(100 * (new - old), 9) >= limits.drift_points,
        _binomial,
        ".1%",
        errors,
    )
    rates = [Sample(each.click_rate, each.rows) for each in earlier]
    found = [
        *rows.drift("rows", Sample(day.rows, 1), [Sample(each.rows, 1) for each in earlier]),
        *rate.drift("click rate", Sample(day.click_rate, day.rows), rates),
    ]
    before = [(_shares(each), each.rows) for each in earlier]
    for figure, share in shares.items():
        olds = [Sample(own[figure], size) for own, size in before if figure in own]
        found += points.drift(" ".join(figure), Sample(share, day.rows), olds)
    return found


def _next_day_metrics(day: LineDay) -> Metrics:
    """Those that the day's record keeps, as its model may have expired."""
    return Metrics.model_construct(  # type: ignore[call-arg]
        rows=day.figures.rows,
        clicks=day.figures.clicks,
        auc=day.next_day_auc,
        calibration=day.next_day_calibration,
    )


def _auc(metrics: Metrics) -> Sample | None:
    return None if metrics.auc is None else Sample(metrics.auc, auc_error(metrics) ** -2)


def _calibration(metrics: Metrics) -> Sample | None:
    # Chance is in the clicks that the model learned from as much as in these.
    return Sample(metrics.calibration, metrics.clicks / 2) if metrics.calibration else None


def model_drift_of(
    on_day: Metrics, model: ModelManifest, earlier: list[LineDay], limits: GuardSettings
) -> list[str]:
    """What the previous model shows, from its metrics on the new day."""
    # After a rollback, what newer models scored is no measure for this one.
    own_day = next((day.number for day in earlier if day.model == model.key), math.inf)
    recent = [
        _next_day_metrics(day)
        for day in earlier
        if day.number <= own_day or day.earlier.previous == model.key
    ]

    def drift(name: str, check: Check, sample: Callable[[Metrics], Sample | None]) -> Iterator[str]:
        name = f"the previous model's {name}"
        if new := sample(on_day):
            if olds := [old for old in map(sample, recent) if old]:
                yield from check.drift(name, new, olds, "last time")
            elif held_out := sample(model.metrics):
                yield from check.drift(name, new, [held_out], "on its held-out rows")

    def is_worse_calibrated(new: float, old: float) -> bool:
        has_moved = _by_factor(limits.drift_click_factor)(new, old)
        return has_moved and abs(math.log(new)) > abs(math.log(old))

    auc = Check(
        lambda new, old: old - new >= limits.drift_auc, lambda _: 1, ".3f", AUC_STANDARD_ERRORS
    )
    found = [*drift("AUC", auc, _auc)]
    # A model that learned an odd day's click rate is off on the next day, through no fault of it.
    if not any(day.drift for day in earlier if day.number == own_day):
        calibration = Check(is_worse_calibrated, lambda ratio: ratio**2, ".2f")
        found += drift("calibration", calibration, _calibration)
    return found


def stop_unless_accepted(
    line: Line, settings: GuardSettings, number: int, drift: list[str], same: LineDay | None
) -> None:
    """`same` is the day's record, if that is of the same rows."""
    if not drift or settings.accept_drift or (same and same.drift):
        return
    accept = line.command("backfill", "--days", number, "--accept-drift")
    raise Drifted(
        f"{line.title(number).capitalize()} has drifted, and line {line.name} is unchanged: "
        f"{'; '.join(drift)}. Repair the day and run it again. If it is right as it is, run "
        f"{accept}. To go on without it, run {line.command('skip', '--day', number)}."
    )
