"""Where tasks run: in this process, in others on this machine, or on a Ray cluster."""

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import loky
import psutil

from visual_foresight.core.devices import one_thread, take_turn_at_gpus
from visual_foresight.core.errors import SettingError, needs_extra, require_positive
from visual_foresight.core.files import Header
from visual_foresight.core.progress import quiet
from visual_foresight.evaluation.fingerprints import package_digest
from visual_foresight.evaluation.tasks import Job, Outcome, Task

RAY_RETRIES = 3


class Workers(Protocol):
    room: int  # how many tasks it is given at once

    def submit(self, task: Task, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]: ...

    def close(self) -> None: ...


@contextmanager
def workers(jobs: int | None = None, ray: str | None = None) -> Iterator[Workers]:
    require_positive("jobs", jobs)
    count = jobs or loky.cpu_count()
    chosen: Workers = RayCluster(ray) if ray else ThisProcess() if count == 1 else LocalProcesses(count)
    try:
        yield chosen
    finally:
        chosen.close()


def run_job(job: Job, settings: Header, inputs: Mapping[str, Path], work: Path) -> Outcome:
    """Run a job on one thread, since the thread count can change the last bits of a result."""
    with one_thread(), quiet():
        result = job(settings, inputs, work)
    return Outcome(result, {name: (work / name).read_bytes() for name in result.get("files", [])})


class ThisProcess:
    room = 1

    def submit(self, task: Task, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        try:
            future.set_result(run_job(task.job, task.settings, inputs, work))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        pass


class LocalProcesses:
    """Each worker has its own pool, so that a killed one fails no other task, and Windows' limit does not apply."""

    def __init__(self, count: int) -> None:
        self.room = count
        self._pools: dict[int, Any] = {}
        self._last: dict[int, Future[Outcome]] = {}

    def submit(self, task: Task, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        index = next(index for index in range(self.room) if index not in self._last or self._last[index].done())
        while True:
            if index not in self._pools:
                self._pools[index] = loky.ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=(index, os.getpid())
                )
            try:
                with _ctrl_c_held_back():
                    self._last[index] = self._pools[index].submit(run_job, task.job, task.settings, inputs, work)
                return self._last[index]
            except BrokenProcessPool:  # its worker was killed
                del self._pools[index]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(kill_workers=True)  # after Ctrl-C a task may have hours left


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Block Ctrl-C. A worker that starts meanwhile inherits that, and prints no traceback if it is stopped early."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(index: int, parent: int) -> None:
    def follow_parent() -> None:
        """A worker that outlived a killed run would hold the folders that the next one needs."""
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    take_turn_at_gpus(index)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


class RayCluster:
    """Runs tasks on Ray. Files travel with the tasks, and every node needs this package installed."""

    room = 256  # each task that waits holds a copy of the user's parts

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

    def submit(self, task: Task, inputs: Mapping[str, Path], work: Path) -> Future[Outcome]:
        names = {name: path.name for name, path in inputs.items()}
        future: Future[Outcome] = self._task.remote(
            task.job, task.settings, package_digest(), names, *map(self._shipped, inputs.values())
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
