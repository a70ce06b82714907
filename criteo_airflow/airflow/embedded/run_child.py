"""The process in which `run_dag` runs Airflow."""

import logging
import os
import shutil
import traceback
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

from criteo_airflow import progress
from criteo_airflow.airflow.conf import EXPLICIT
from criteo_airflow.airflow.embedded.home import BUNDLE
from criteo_airflow.airflow.embedded.messages import Message, Parent
from criteo_airflow.airflow.embedded.run import backfill_settings
from criteo_airflow.airflow.wording import IN_TERMINAL
from criteo_airflow.errors import CriteoError, Discarded
from criteo_airflow.manifests.runs import RunRecord, reason_for, run_id_of
from criteo_airflow.process import kill_own_tree, tune_process
from criteo_airflow.settings import DAILY_DAG


class Forward(logging.Handler):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self.parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self.parent.send(log=record.getMessage())


class Runs:
    def __init__(self, dag_id: str, conf: dict[str, Any]) -> None:
        self.dag_id = dag_id
        self.conf = conf
        self.dag: Any = None
        self.task: Any = None  # the last one that has started
        self.id: str | None = None
        self.error: BaseException | None = None

    def run(self) -> Message:
        from airflow.dag_processing.dagbag import DagBag
        from airflow.utils.db import initdb

        from criteo_airflow.airflow.tracking import source_in

        initdb()
        options, self.conf = self.conf, self.conf | {EXPLICIT: True}
        (self.dag,) = DagBag(BUNDLE / "dags" / f"{self.dag_id}.py").dags.values()
        for task in self.dag.tasks:
            task.on_failure_callback = [*task.on_failure_callback, self._note_failure]
            task.on_execute_callback = [self._note_start]
        try:
            if self.dag_id == DAILY_DAG:
                return {"result": self._each_day(options)}
            record = self._once(self.conf)
            return {"result": {**record.result, "run": record.id}}
        except BaseException as error:
            if error is not self.error:
                traceback.print_exc()
            return {
                "error": reason_for(error, source_in(self.conf)),
                "is_mistake": isinstance(error, CriteoError),
                "is_discarded": isinstance(error, Discarded),
            }

    def _each_day(self, options: dict[str, Any]) -> dict[str, Any]:
        from criteo_airflow.airflow.tracking import opened_store
        from criteo_airflow.pipeline.backfill import Backfill

        conf = {name: value for name, value in self.conf.items() if name != "days"}
        with opened_store(conf):
            backfill = Backfill(backfill_settings(options))
            days, train = backfill.days_to_run(), self.dag.get_task("train")
            for day, following in zip_longest(days, days[1:]):
                with backfill.parsing(following) as start:
                    train.on_execute_callback = [lambda context, start=start: start()]
                    self._once(conf | {"day": day})
            return backfill.finish()

    def _once(self, conf: dict[str, Any]) -> RunRecord:
        from criteo_airflow.airflow.tracking import opened_store

        # It returns normally whatever became of the run.
        dag_run = self.dag.test(logical_date=None, run_conf=conf)
        if self.error:
            raise self.error  # not read from the record: a full or forbidden store has none
        with opened_store(conf) as store:
            record = RunRecord.find(store, self.id or "")
        if dag_run.state != "success" or record is None or record.state != "succeeded":
            raise RuntimeError("The run did not finish.")
        return record

    def _note_start(self, context: Any) -> None:
        dag_run, self.task = context["dag_run"], context["task"]
        self.id = run_id_of(dag_run.dag_id, dag_run.run_id, dag_run.run_after)

    def _note_failure(self, context: Any) -> None:
        from criteo_airflow.airflow.tracking import cause_of_failure

        self.error = self.error or cause_of_failure(context)

    def abandon(self) -> None:
        shutil.rmtree(os.environ["AIRFLOW_HOME"], ignore_errors=True)
        if self.id is None:
            return
        from criteo_airflow.airflow.cloud_task import CloudTask
        from criteo_airflow.airflow.tracking import opened_store

        with opened_store(self.conf) as store:
            if (record := RunRecord.find(store, self.id)) and record.state == "running":
                interrupt = KeyboardInterrupt()
                record.stopped_by(interrupt, reason_for(interrupt)).save(store)
                if isinstance(self.task, CloudTask):
                    self.task.cancel(store, record)


def main() -> None:
    os.environ[IN_TERMINAL] = "1"
    parent = Parent()
    run = Runs(parent.request["dag_id"], parent.request["conf"])
    parent.on_exit(run.abandon)
    logging.getLogger("criteo_airflow").addHandler(Forward(parent))
    if parent.request["shows_meter"]:
        progress.listeners.append(lambda meter: parent.send(meter=meter and asdict(meter)))
    parent.send(**run.run())
    # This is quicker than unloading Airflow and Beam, and the store and SQLite survive it.
    kill_own_tree()


if __name__ == "__main__":
    tune_process()
    main()
