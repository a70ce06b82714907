import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.terminal import Result, prints_result, show_fields, show_table
from criteo_airflow.settings import GROUPS, LAUNCH_GROUPS, Settings

if TYPE_CHECKING:
    from criteo_airflow.manifests.plan import Plan
    from criteo_airflow.stages.sizes import Profile

log = logging.getLogger(__name__)

TRAINING = [GROUPS["Training"], *LAUNCH_GROUPS.values()]
TITLES = ("Store", "Source", "Data set", "History", "Preset", "Runner")
UNKNOWN_DAYS = (
    "The days come from the time column, so they are not known until the rows are read. The "
    "estimate takes the rows as seven equal days, of which one is for testing and at most one "
    "for validation, and ignores --days."
)


def _readable(fields: Result) -> Result:
    """A run may take many hours."""
    return {
        name.replace("_seconds", "_time"): timedelta(seconds=round(value))
        if name.endswith("_seconds")
        else value
        for name, value in fields.items()
        if name != "stages"
    }


def _show(result: Result) -> None:
    show_fields(_readable(result))
    show_table("estimated per stage", list(map(_readable, result["stages"])))


@click.command()
@flags(
    *(GROUPS[title] for title in TITLES),
    *TRAINING,
    GROUPS["Steps"],
    without={"feast", "gcp_conn_id"},
)
@prints_result(_show)
def command(**given: Any) -> Result:
    """Estimate what a run will take, and check its machines. It writes nothing."""
    from criteo_airflow.pipeline.planning import plan_of
    from criteo_airflow.sources.listing import list_days
    from criteo_airflow.sources.schemas import with_schema
    from criteo_airflow.stages.estimates import Estimate
    from criteo_airflow.stages.profiles import profile_of

    settings = with_schema(Settings.load(given))
    plan = plan_of(settings, list_days(settings))
    profile = profile_of(plan, settings)
    result = Estimate(plan, profile).summary()
    if settings.train and not settings.algorithm_image:
        training, warnings = _training(plan, settings, profile)
        result |= {**training, "warnings": result["warnings"] + warnings}
    for warning in result["warnings"]:
        log.warning("Warning: %s", warning)
    return result | ({"days": None, "note": UNKNOWN_DAYS} if plan.is_draft else {})


def _training(plan: "Plan", settings: Settings, profile: "Profile") -> tuple[Result, list[str]]:
    from criteo_airflow.pipeline import forecast
    from criteo_airflow.pipeline.capacity import Capacity, check_capacity

    # Whoever says nothing of training may only want to preprocess, or have no access yet.
    names = {"train", "sweep", *(name for group in TRAINING for name in group.model_fields)}
    is_asked = bool(names & settings.model_fields_set)
    if not is_asked and not plan.store.is_local:
        return Capacity(settings, forecast.from_source(plan, profile), None).summary(), []
    least = Capacity(settings, forecast.at_least(plan, None), None)
    likely = Capacity(settings, forecast.estimated(plan, settings, profile), None)
    return likely.summary(), check_capacity(least, likely, trains_here=is_asked)
