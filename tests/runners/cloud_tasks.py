"""Tasks that wait for a cloud's job, as Airflow, the store and the fake service see them."""

from google.cloud.dataflow_v1beta3 import JobState

from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import RunRecord
from tests.orchestration.airflow_ui import eventually


class Task:
    def __init__(self, run, task_id, store):
        self.run, self.id, self.store = run, task_id, store
        self.path = f"{run.path}/taskInstances/{task_id}"

    @property
    def record(self):
        (record,) = [each for each in RunRecord.all(self.store) if not each.command]
        return record

    @property
    def plan(self):
        return Plan.read(self.store, self.record.plan_path)

    def link(self, name):
        return eventually(lambda: self.run.call("GET", f"{self.path}/links")["extra_links"][name])

    def reaches(self, state, try_number):
        def look():
            task = self.run.task(self.id)
            assert task["state"] != "upstream_failed", self.record.failure
            if task["try_number"] >= try_number and task["state"] in (state, "failed"):
                return task["state"], task["try_number"]
            return None

        assert eventually(look) == (state, try_number), self.record.failure


class Train(Task):
    def __init__(self, run, store, sagemaker):
        super().__init__(run, "train", store)
        self.sagemaker = sagemaker

    def is_watched(self):
        self.sagemaker.requests.clear()
        return eventually(lambda: self.sagemaker.sent("DescribeTrainingJob"))

    def stops(self, jobs):
        stopped = {"Stopping", "Stopped"}
        return eventually(lambda: sum(state in stopped for state in self.sagemaker.states) == jobs)

    def clear(self, task_id="train", **changes):
        plan = self.plan
        settings = plan.settings.model_copy(update={"max_training_hours": 48, **changes})
        plan.model_copy(update={"settings": settings}).write(self.store, self.record.plan_path)
        self.run.clear(task_id)


class Reshard(Task):
    """The one job that the store lacks."""

    def __init__(self, run, store, dataflow):
        super().__init__(run, "reshard", store)
        self.dataflow, self.earlier_jobs = dataflow, len(dataflow.jobs)

    @property
    def jobs(self):
        return self.dataflow.jobs[self.earlier_jobs :]

    @property
    def states(self):
        return [each.state for each in self.jobs]

    def is_watched(self):
        (job,) = self.jobs
        looks = job.looks
        return eventually(lambda: job.looks > looks)

    def is_over(self):
        """Also ends a job that was submitted late, so that no run is left to hold up the next."""
        for each in self.jobs:
            each.refusals.clear()
            each.job.current_state = JobState.JOB_STATE_CANCELLED
        return self.run.call("GET", self.run.path)["state"] in ("success", "failed")
