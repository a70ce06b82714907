"""Runs a DAG on an Airflow that lives as long as the command."""

import json
import logging
import os
import shutil
from collections.abc import Mapping
from typing import Any

from criteo_airflow import progress
from criteo_airflow.airflow.conf import DEPLOYED_WITH
from criteo_airflow.airflow.embedded.home import private_environment, require_room, temporary_home
from criteo_airflow.airflow.embedded.messages import Message, messages_from
from criteo_airflow.errors import CriteoError, Discarded
from criteo_airflow.settings import DAILY_DAG, FOREIGN, RESERVED, SNAPSHOT_DAG, Settings
from criteo_airflow.settings.chain import DEFAULT_GCP_CONN_ID
from criteo_airflow.settings.group import variable

log = logging.getLogger(__name__)


def run_snapshot(options: Mapping[str, Any]) -> dict[str, Any]:
    """Takes the flags of `criteo run`, and returns what it prints."""
    settings = Settings.load(options, FOREIGN[SNAPSHOT_DAG])
    if not _needs_connection(settings):
        from criteo_airflow.pipeline.planning import make_plan

        # This reports a mistake before Airflow starts. The schema may have come through a pipe.
        settings = settings.model_copy(update={"schema": make_plan(settings).settings.schema})
    return _run_with_repair(SNAPSHOT_DAG, settings, {**options, "source": settings.source})


def run_backfill(options: Mapping[str, Any]) -> dict[str, Any]:
    """Takes the flags of `criteo backfill`, and returns what it prints."""
    # The files that are there count as complete, and no other run will bring a missing day.
    options = {**options, "settle_minutes": 0, "grace_minutes": 0}
    settings = backfill_settings(options)
    if not _needs_connection(settings):
        from criteo_airflow.pipeline.backfill import Backfill

        backfill = Backfill(settings)
        if not backfill.days_to_run():
            log.info("Every day is finished and unchanged.")
            return backfill.finish()
    return _run_with_repair(DAILY_DAG, settings, options)


def backfill_settings(options: Mapping[str, Any]) -> Settings:
    return Settings.load(options, FOREIGN[DAILY_DAG] - {"days"})


def _run_with_repair(dag_id: str, settings: Settings, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name for name, value in options.items() if value not in (None, "")}
    conf = settings.model_dump(mode="json", include=given)
    # Whoever types the command is this Airflow's deployment.
    variables = {
        variable(name): str(conf.pop(name) if name in RESERVED else conf[name])
        for name in given & {*RESERVED, *DEPLOYED_WITH, "config"}
    }
    for name in given & settings.sweep.keys():  # the form would refuse a list
        variables[variable(name)] = json.dumps(settings.sweep[name])
        del conf[name]
    try:
        return run_dag(dag_id, conf, variables)
    except Discarded as damage:
        log.warning("%s Running once more.", damage)
        return run_dag(dag_id, conf, variables)


def _needs_connection(settings: Settings) -> bool:
    """Only Airflow can read a connection, so the DAG's first task does the checking then."""
    is_defined = f"AIRFLOW_CONN_{DEFAULT_GCP_CONN_ID.upper()}" in os.environ
    addresses = settings.store, settings.source, settings.schema
    uses_bucket = any(each.startswith("gs://") for each in addresses)
    return uses_bucket and (is_defined or settings.gcp_conn_id is not None)


def run_dag(dag_id: str, conf: Mapping[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    """The result of the run, or of one run per day. A failure raises, with the reason."""
    home = temporary_home()
    log.info("Starting Airflow for %s", dag_id)
    environment = private_environment(home) | variables
    airflow_log = home / "airflow.log"
    request = {"dag_id": dag_id, "conf": conf, "shows_meter": bool(progress.listeners)}
    module = f"{__package__}.run_child"
    outcome: Message = {"error": "Airflow ended early."}
    with messages_from(module, request, environment, airflow_log) as messages:
        for message in messages:
            if "log" in message:
                log.info("%s", message["log"])
            elif "meter" in message:
                for listener in progress.listeners:
                    listener(message["meter"] and progress.Meter(**message["meter"]))
            else:
                outcome = message
    if "result" not in outcome and not outcome.get("is_mistake"):
        require_room(home)
        raise CriteoError(f"{outcome['error']} Airflow's log is kept in {airflow_log}")
    shutil.rmtree(home)
    if "result" not in outcome:
        raise (Discarded if outcome["is_discarded"] else CriteoError)(outcome["error"])
    return outcome["result"]
