"""Child processes that never outlive their parent, and a quicker start for our own processes."""

import atexit
import gc
import os
import selectors
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from criteo_airflow import progress

LAST_LINES = 25
POLL_SECONDS = 0.05
# How long a child may clean up while its parent waits for it, and once its parent has died.
STOP_SECONDS = 5
ORPHAN_SECONDS = 60
# The system closes the watchdog's standard input however the parent dies, even by SIGKILL.
_WATCHDOG = "import os, time; os.read(0, 1); time.sleep({seconds}); os.killpg(0, 9)"


class ChildFailed(ChildProcessError):
    code: int  # its exit code, or minus the signal that killed it
    output: list[str]  # the last lines of its standard error


@contextmanager
def supervised(
    command: Sequence[object], *, cleans_up: bool = False, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a child with Popen's options. It ends with the block, or else with this process.

    The child, what it starts and a watchdog form a process group, which is killed as a whole.
    Ctrl-C does not reach that group, so no child takes it for an error of its own. A child that
    `cleans_up` notices by itself that it should stop, and is given some time for that.
    """
    code = _WATCHDOG.format(seconds=ORPHAN_SECONDS if cleans_up else 0)
    with subprocess.Popen(
        [sys.executable, "-P", "-S", "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as watchdog:
        child = None
        try:
            options = {"stdin": subprocess.DEVNULL} | options
            child = subprocess.Popen([*map(str, command)], process_group=watchdog.pid, **options)
            yield child
        finally:
            try:
                if child and cleans_up:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(STOP_SECONDS)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(watchdog.pid, signal.SIGKILL)
                if child:
                    with child:  # closes its pipes and waits for it
                        child.kill()


def run_child(
    command: Sequence[object],
    *,
    name: str | None = None,
    variables: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_stdout: Callable[[str], None] = lambda line: None,
    on_stderr: Callable[[str], None] = lambda line: None,
) -> None:
    """Runs a supervised child to its end, with `variables` added to its environment.

    Its last output is kept in memory and not in a file, because a full disk may be why it fails.
    """
    last: deque[str] = deque(maxlen=LAST_LINES)
    environment, pipe = {**os.environ, **(variables or {})}, subprocess.PIPE
    with supervised(command, env=environment, cwd=cwd, stdout=pipe, stderr=pipe) as child:
        for stream, content in _output_of(child):
            line = content.decode(errors="replace").rstrip()
            if stream is child.stdout:
                on_stdout(line)
            else:
                last.append(line)
                on_stderr(line)
    if code := child.returncode:
        name = name or " ".join(map(str, command))
        how = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
        failure = ChildFailed("\n".join([f"{name} {how}. Its last output:", *last]))
        failure.code, failure.output = code, list(last)
        raise failure


def _output_of(child: subprocess.Popen[bytes]) -> Iterator[tuple[object, bytes]]:
    """Each line with its pipe, until the child ends. A process that it started may hold a pipe."""
    unfinished: dict[Any, bytes] = {child.stdout: b"", child.stderr: b""}
    with selectors.DefaultSelector() as selector:
        for stream in unfinished:
            selector.register(stream, selectors.EVENT_READ)
        has_ended = False
        while not has_ended:
            progress.advance(0)  # raises once the work is called off
            has_ended = child.poll() is not None
            for ready, _ in selector.select(0 if has_ended else POLL_SECONDS):
                stream = ready.fileobj
                if not (chunk := os.read(ready.fd, 1 << 20)):  # which empties the pipe
                    selector.unregister(stream)
                *lines, unfinished[stream] = (unfinished[stream] + chunk).split(b"\n")
                yield from ((stream, line) for line in lines)
    yield from ((stream, rest) for stream, rest in unfinished.items() if rest)


def kill_own_tree() -> NoReturn:
    """Ends a supervised child from within, with descendants that have left its group too."""
    import psutil

    for descendant in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    os.killpg(0, signal.SIGKILL)
    raise AssertionError("unreachable")


def tune_process() -> None:
    """For the start of a process that runs nothing but our code."""
    # Beam, Airflow and TensorFlow each make a million lasting objects. Searching them for cycles,
    # while they are imported and again at exit, costs up to a second.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Arrow's own allocator keeps taking fresh huge pages, which slows reading Parquet by a sixth.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


@contextmanager
def as_if_absent(*modules: str) -> Iterator[None]:
    """For importing a library that loads optional parts whenever they are installed."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def import_tensorflow() -> Any:
    """Without the optional parts that take half of its time, and that a SavedModel does not use."""
    with as_if_absent("keras", "tf_keras", "h5py", "pandas", "scipy"):
        return import_module("tensorflow")
