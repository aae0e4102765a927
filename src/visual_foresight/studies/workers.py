"""Where cells run: in this process, in others on this machine, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from visual_foresight.devices import one_thread, take_turn_at_gpus
from visual_foresight.errors import SettingError, require_positive
from visual_foresight.evaluation.fingerprints import package_digest
from visual_foresight.extras import needs_extra
from visual_foresight.files import Header
from visual_foresight.progress import quiet
from visual_foresight.studies.cells import Cell, Job, Outcome

RAY_RETRIES = 3
MOST_WORKERS_ON_WINDOWS = 61  # it can wait for no more


class Workers(Protocol):
    room: int  # how many cells it is given at once

    def submit(self, cell: Cell, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]: ...

    def close(self) -> None: ...


@contextmanager
def workers(jobs: int | None = None, ray: str | None = None) -> Iterator[Workers]:
    require_positive("jobs", jobs)
    count = jobs or usable_cores()
    if sys.platform == "win32":
        count = min(count, MOST_WORKERS_ON_WINDOWS)
    chosen: Workers = RayCluster(ray) if ray else ThisProcess() if count == 1 else LocalProcesses(count)
    try:
        yield chosen
    finally:
        chosen.close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_job(job: Job, settings: Header, inputs: Mapping[str, Path], work: Path) -> Outcome:
    """On one thread wherever it runs, since the thread count can change the last bits of a result."""
    with one_thread(), quiet():
        result = job(settings, inputs, work)
    return Outcome(result, {name: (work / name).read_bytes() for name in result.get("files", [])})


class ThisProcess:
    room = 1

    def submit(self, cell: Cell, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        try:
            future.set_result(run_job(cell.job, cell.settings, inputs, work))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        pass


class LocalProcesses:
    def __init__(self, count: int) -> None:
        self.room = count
        self._pool = self._start()

    def submit(self, cell: Cell, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        task = partial(run_job, cell.job, cell.settings, inputs, work)
        try:
            with _ctrl_c_held_back():
                return self._pool.submit(task)
        except BrokenProcessPool:  # a worker was killed
            self._pool = self._start()
            with _ctrl_c_held_back():
                return self._pool.submit(task)

    def close(self) -> None:
        # After Ctrl-C a cell may have hours left, and the pool has no public way to stop it before Python 3.14.
        for process in list((self._pool._processes or {}).values()):
            process.terminate()
        self._pool.shutdown(cancel_futures=True)

    def _start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self.room, context, _start_worker, (context.Value("i", 0),))


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A worker that starts meanwhile inherits this, and so prints no traceback if it is stopped during its imports."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(started: Any) -> None:
    with started.get_lock():
        take_turn_at_gpus(started.value)
        started.value += 1
    _follow_parent()


def _follow_parent() -> None:
    """A worker that outlived a killed study would hold the folders that the next run needs."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class RayCluster:
    """No folder is shared: files travel with the cells. Every node needs this package installed."""

    room = 10_000

    def __init__(self, address: str) -> None:
        with needs_extra("ray"):
            import ray

        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise SettingError(f"Cannot reach a Ray cluster at {address}: {' '.join(str(error).split())}") from error
        self._ray: Any = ray
        self._task = self._ray.remote(num_cpus=1, max_retries=RAY_RETRIES)(_run_with_files)
        self._shipped = cache(lambda path: self._ray.put(path.read_bytes()))

    def submit(self, cell: Cell, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        names = {name: path.name for name, path in inputs.items()}
        future: Future[Outcome] = self._task.remote(
            cell.job, cell.settings, package_digest(), names, *map(self._shipped, inputs.values())
        ).future()
        return future

    def close(self) -> None:
        self._ray.shutdown()


def _run_with_files(job: Job, settings: Header, code: str, names: Mapping[str, str], *contents: bytes) -> Outcome:
    if code != package_digest():
        raise SettingError("A node of the cluster has other code of visual-foresight. Install the same on all.")
    take_turn_at_gpus(os.getpid())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        inputs = {name: Path(folder, "inputs", name, file) for name, file in names.items()}
        for path, data in zip(inputs.values(), contents, strict=True):
            path.parent.mkdir(parents=True)
            path.write_bytes(data)
        return run_job(job, settings, inputs, Path(folder, "work"))
