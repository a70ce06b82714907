"""Progress of long work in this process, for whoever is listening: a terminal or a log."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

log = logging.getLogger(__name__)
LOG_EVERY_SECONDS = 10


@dataclass
class Meter:
    stage: str
    unit: str
    total: int | None
    done: int = 0
    started: float = field(default_factory=time.monotonic)
    logged: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        seconds = max(time.monotonic() - self.started, 1e-9)
        of_total = f" of {self.total:,}" if self.total and self.done < self.total else ""
        return (
            f"{self.stage}: {self.done:,}{of_total} {self.unit} in {seconds:.1f} s "
            f"({self.done / seconds:,.0f} {self.unit}/s)"
        )


_lock = threading.Lock()
_meters: list[Meter] = []
# Set on Ctrl-C or after a failure. Threads cannot be killed, so they stop at their next advance.
stopping = threading.Event()
listeners: list[Callable[[Meter | None], None]] = []


class Stopped(Exception):
    """The work was called off."""


@contextmanager
def measure(stage: str, total: int | None = None, unit: str = "rows") -> Iterator[Meter]:
    meter = Meter(stage, unit, total)
    stopping.clear()
    _meters.append(meter)
    try:
        yield meter
    except BaseException:
        stopping.set()
        raise
    finally:
        _meters.remove(meter)
        for listener in listeners:
            listener(None)
    if meter.done:
        meter.total = None  # it was an estimate, and "3 of 5" would read as unfinished
        log.info("%s", meter)


def advance(amount: int) -> None:
    """Counts work towards the current stage, from any thread."""
    if stopping.is_set() and threading.current_thread() is not threading.main_thread():
        raise Stopped
    with _lock:
        for meter in _meters[-1:]:
            meter.done += amount
            for listener in listeners:
                listener(meter)
            if not listeners and time.monotonic() - meter.logged > LOG_EVERY_SECONDS:
                meter.logged = time.monotonic()
                log.info("%s", meter)
