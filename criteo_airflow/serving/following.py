"""The model in service, and swapping it for the one that its line serves."""

import ctypes
import gc
import logging
import platform
import time
import weakref
from collections.abc import Callable
from typing import NoReturn

import psutil

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.choice import ChosenModel
from criteo_airflow.serving.loaded import LoadedModel
from criteo_airflow.serving.metrics import Metrics
from criteo_airflow.training import memory
from criteo_airflow.training.handover import served_files

log = logging.getLogger(__name__)

POLL_SECONDS = 2
# A model that cannot be loaded is tried again, but for no more than this share of the time.
RETRY_SHARE = 0.2

# Takes the model in service, and gives the one that should be.
Choose = Callable[[ChosenModel], ChosenModel]


class Service:
    """A request reads `model` once, so one model scores all of its rows."""

    def __init__(self, chosen: ChosenModel) -> None:
        self.model = LoadedModel(chosen)
        self.metrics = Metrics(lambda: self.model)
        self.problem: str | None = None  # why the model may not be the line's
        self._retry: tuple[str, float] = "", 0  # a model_dir that failed to load, and when to retry
        self._replaced: weakref.WeakSet[LoadedModel] = weakref.WeakSet()
        self._has_garbage = False

    def follow(self, choose: Choose) -> NoReturn:
        while True:
            time.sleep(POLL_SECONDS)
            self.check(choose)

    def check(self, choose: Choose) -> None:
        """Whatever goes wrong, the model in service stays."""
        self._free_garbage()
        try:
            chosen = choose(self.model.chosen)
        except Exception as error:
            self.metrics.line_failures.inc()
            self._report(f"The line's serving model cannot be looked up: {error}")
            return
        failed_dir, retry_time = self._retry
        if chosen.model_dir == self.model.chosen.model_dir:
            self._report(None)
        elif chosen.model_dir != failed_dir or time.monotonic() >= retry_time:
            self._swap(chosen)

    def _swap(self, chosen: ChosenModel) -> None:
        began, old = time.monotonic(), self.model
        try:
            _require_room(chosen)
            self.model = LoadedModel(chosen)
        except Exception as error:
            self._retry = chosen.model_dir, began + (time.monotonic() - began) / RETRY_SHARE
            self.metrics.load_failures.inc()
            self._has_garbage = True  # what the attempt had loaded
            self._report(f"The model of day {chosen.day} cannot be loaded: {error}")
        else:
            self.metrics.count_swap()
            self._report(None)
            log.info("Model %s of day %s is now in service.", self.model.key, chosen.day)
            self._replaced.add(old)
            self._has_garbage = True

    def _free_garbage(self) -> None:
        """A replaced model lives until its last request is answered."""
        if self._has_garbage:
            self._has_garbage = bool(self._replaced)
            gc.collect()  # a model's objects form cycles
            if platform.libc_ver()[0] == "glibc":  # which keeps freed blocks unless it is asked
                ctypes.CDLL(None).malloc_trim(0)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.error("Model %s stays in service. %s", self.model.key, problem)
        elif self.problem and not problem:
            log.info("The server follows its line again.")
        self.problem = problem
        self.metrics.follow_failing.set(problem is not None)


def _require_room(chosen: ChosenModel) -> None:
    """The system would not refuse the memory, but kill the server."""
    assert chosen.manifest
    needed = sum(file.size for file in served_files(chosen.manifest).values())
    free = min(memory.free_memory(), memory.total_memory() - psutil.Process().memory_info().rss)
    if needed > free:
        raise CriteoError(
            f"It needs {needed / 1e9:,.1f} GB of memory beside the model in service, and "
            f"{free / 1e9:,.1f} GB are free. Restart the server, or give it room for two models."
        )
