"""A stage's work as tasks that any runner can take, each of which stores its result when done."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from criteo_airflow.errors import CriteoError, Damaged, Discarded
from criteo_airflow.readers.pieces import Piece
from criteo_airflow.storage import uploads
from criteo_airflow.storage.files import StoredFile, check_file, check_size
from criteo_airflow.storage.outputs import Manifest, Work
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store

# What a runner takes: the tasks by name, in the order in which to start them. A job is some rounds
# of these, each of which starts once the one before has ended.
Tasks = dict[str, Callable[[], None]]


class Shared:
    """What many tasks use. A worker elsewhere loads it once, apart from each pickled task."""


class TaskResult(Versioned):
    """Stages add their own findings in subclasses."""

    CAN_BE_REBUILT = True

    files: list[StoredFile]
    rows: int
    seconds: float = 0

    @property
    def load(self) -> int:
        """How much the task had to do, for comparing its time with other tasks' times."""
        return self.rows

    @property
    def written(self) -> list[StoredFile]:
        """Its files, and any that it wrote for another output."""
        return self.files


Result = TypeVar("Result", bound=TaskResult)


@dataclass(frozen=True)
class Task:
    name: str
    weight: float  # relative to the stage's other tasks; the heaviest start first
    work: Callable[[], TaskResult]  # picklable, with no more than this task needs


def piece_tasks(pieces: Iterable[Piece[Any]], work: Callable[..., TaskResult]) -> list[Task]:
    """One task per piece, which calls `work(name, piece)`."""
    return [
        Task(f"{n:05}", piece.size, partial(work, f"{n:05}", piece))
        for n, piece in enumerate(pieces)
    ]


@dataclass(frozen=True)
class TaskSet:
    """Tasks that store their results in one folder."""

    folder: str
    tasks: list[Task]
    result_type: type[TaskResult]
    syncs_early: bool = field(default=False, kw_only=True)  # for large files that will be synced
    needs: tuple["TaskSet", ...] = field(default=(), kw_only=True)  # whose results the tasks read

    @staticmethod
    def of_files(
        folder: str,
        result_type: type[TaskResult],
        writers: Mapping[str, tuple[float, Callable[[str], TaskResult]]],
        needs: tuple["TaskSet", ...] = (),
    ) -> "TaskSet":
        """From each name's weight and work, which is given the path of the file to write."""
        tasks = [
            Task(name, weight, partial(write, f"{folder}/{name}"))
            for name, (weight, write) in writers.items()
        ]
        return TaskSet(folder, tasks, result_type, needs=needs)

    @property
    def round(self) -> int:
        return max((each.round + 1 for each in self.needs), default=0)

    @property
    def earlier(self) -> list["TaskSet"]:
        """All that has to run before."""
        return [each for needed in self.needs for each in (*needed.earlier, needed)]

    def result_path(self, task: Task) -> str:
        return f"{self.folder}/receipts/{task.name}.json"

    @property
    def result_paths(self) -> list[str]:
        return list(map(self.result_path, self.tasks))

    def unfinished(self, store: Store) -> list[Task]:
        """The tasks without a result, or whose files are gone or damaged."""
        sizes = store.sizes(self.folder)

        def is_done(task: Task) -> bool:
            if self.result_path(task) not in sizes:
                return False
            try:
                result = self.result_type.read(store, self.result_path(task))
                for file in result.files if result else ():
                    # After a power cut, a file that was not yet synced may have only its size.
                    (check_file if store.is_local else check_size)(store, file, sizes)
            except Damaged:
                return False
            return result is not None

        done = store.map(is_done, self.tasks) if sizes else [False] * len(self.tasks)
        return [task for task, finished in zip(self.tasks, done, strict=True) if not finished]

    def results(self, store: Store) -> list[TaskResult]:
        return read_results(store, self.result_type, self.result_paths)


def read_results(store: Store, result_type: type[Result], paths: list[str]) -> list[Result]:
    def read(path: str) -> Result:
        # Also catches a runner that skipped work without saying so.
        if (result := result_type.read(store, path)) is None:
            raise Discarded(f"{store.address(path)} is gone. Run again.")
        return result

    return store.map(read, paths)


@dataclass(frozen=True)
class Output(TaskSet):
    """One keyed folder that a stage still has to write."""

    manifest: Callable[[list[Any], Work], Manifest]  # from the tasks' results, in order
    rows: int | None = None
    label: str = ""


def _run(store: Store, work: Callable[[], TaskResult], path: str, syncs_early: bool) -> None:
    started = time.monotonic()
    with uploads.in_background() as background:
        result = work()
        result = result.model_copy(update={"seconds": round(time.monotonic() - started, 4)})
        if store.is_local:
            result.write(store, path)
        else:
            background.then(partial(result.write, store, path))
    if store.is_local and syncs_early:
        threading.Thread(target=_sync_early, args=(store, result), daemon=True).start()


def _sync_early(store: Store, result: TaskResult) -> None:
    """Lets the disk work beside the next task. Publishing syncs again, and reports any error."""
    with suppress(CriteoError, OSError, RuntimeError):
        store.sync(file.path for file in result.written)


def runnable(store: Store, chosen: Iterable[tuple[TaskSet, Task]]) -> Tasks:
    heaviest_first = sorted(chosen, key=lambda each: -each[1].weight)
    return {
        (path := own.result_path(task)): partial(_run, store, task.work, path, own.syncs_early)
        for own, task in heaviest_first
    }


def unfinished_rounds(store: Store, outputs: list[Output]) -> list[Tasks]:
    sets = [each for output in outputs for each in (*output.earlier, output)]
    rounds: dict[int, list[tuple[TaskSet, Task]]] = {}
    for own, tasks in zip(sets, store.map(lambda own: own.unfinished(store), sets), strict=True):
        rounds.setdefault(own.round, []).extend((own, task) for task in tasks)
    return [runnable(store, rounds[n]) for n in sorted(rounds) if rounds[n]]


def publish(store: Store, outputs: list[Output], seconds: float) -> None:
    """Writes the manifests, sharing the job's wall time among them by their tasks' time."""

    def results_of(output: Output) -> tuple[list[TaskResult], dict[str, float]]:
        times = {}
        for own in (*output.earlier, output):
            results = own.results(store)
            for task, result in zip(own.tasks, results, strict=True):
                times[output.label + task.name] = result.seconds
        return results, times

    found = store.map(results_of, outputs)
    busy = sum(sum(times.values()) for _, times in found) or 1
    manifests = []
    for output, (own, times) in zip(outputs, found, strict=True):
        work = Work(
            seconds=seconds * sum(times.values()) / busy,
            rows=sum(result.rows for result in own),
            size=sum(file.size for result in own for file in result.files),
            task_seconds=times,
            # An earlier round does other work, so its times are not compared with these.
            task_loads={
                output.label + task.name: result.load
                for task, result in zip(output.tasks, own, strict=True)
            },
        )
        manifests.append(output.manifest(own, work))
    store.map(lambda manifest: manifest.publish(store), manifests)
