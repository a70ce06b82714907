"""The sections of `--help`, with the common commands and flags first."""

from collections import defaultdict

import click

from criteo_airflow.settings import DAILY_GROUPS, GROUPS, LAUNCH_GROUPS, NotifierSettings
from criteo_airflow.settings.group import Group

COMMANDS = {
    "Get a model": "demo run ui schema plan",
    "Preprocess or train alone": "preprocess train",
    "Look at the results": "status report evaluate compare",
    "Use a model": "score serve",
    "Train every day": "backfill skip rollback vocabulary",
    "Look after a store": "verify clean delete",
    "Work with other tools": "composer transform-fn tft-setup",
}

COMMON = "Common options"
COMMON_SETTINGS = "source schema store line days max_rows_per_day train model epochs name"
# A command with so few flags lists them as they come.
FEW_FLAGS = 12
GOOGLE_CLOUD = (
    "project region network subnetwork service_account worker_image worker_machine_type "
    "max_workers max_job_hours gcp_conn_id"
)


def _flag_sections() -> dict[str, list[str]]:
    """A setting belongs to the first section that has it."""
    groups: dict[str, type[Group]] = {**DAILY_GROUPS, **GROUPS, "Alerts": NotifierSettings}
    first = ("Line", "Source", "Data set", "Training")
    titles = sorted(groups, key=lambda title: first.index(title) if title in first else len(first))
    google = GOOGLE_CLOUD.split()
    here = {
        title: [name for name in groups[title].model_fields if name not in google]
        for title in titles
        if title not in LAUNCH_GROUPS
    }
    clouds = {f"Cloud: {title}": list(each.model_fields) for title, each in LAUNCH_GROUPS.items()}
    return {COMMON: COMMON_SETTINGS.split(), **here, "Cloud: Google and Dataflow": google, **clouds}


class CommandWithSections(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        if len(options) <= FEW_FLAGS:
            return super().format_options(ctx, formatter)
        sections, rows = _flag_sections(), defaultdict(list)
        for option in options:
            title = next((title for title in sections if option.name in sections[title]), COMMON)
            rows[title].append(option)
        common = sections[COMMON]
        rows[COMMON].sort(key=lambda each: [*common, each.name].index(each.name))
        for title in filter(rows.get, sections):
            with formatter.section(title):
                formatter.write_dl(filter(None, (o.get_help_record(ctx) for o in rows[title])))
        return None
