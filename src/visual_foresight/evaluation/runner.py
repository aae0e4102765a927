"""Runs the tasks that are not stored yet. A failed task fails only the tasks that need it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool

from visual_foresight.core.errors import ForesightError
from visual_foresight.core.files import Header
from visual_foresight.core.progress import progress
from visual_foresight.evaluation.tasks import Outcome, Store, Task
from visual_foresight.evaluation.workers import Workers

MOST_LOST_WORKERS = 2  # for one task


class Runner:
    def __init__(self, store: Store, workers: Workers) -> None:
        self._store, self._workers = store, workers
        self._failures: dict[str, Header] = {}

    @property
    def failures(self) -> list[Header]:
        return list(self._failures.values())

    def result(self, task: Task) -> Header | None:
        return self._store[task] if self._store.has(task) else None

    def run(self, label: str, tasks: Iterable[Task], cost: Callable[[Task], float] = lambda task: 1) -> None:
        """Run the costliest tasks first, so that no core works alone at the end. Progress is counted in cost."""
        waiting = {task.key: task for task in sorted(self._missing(tasks), key=cost, reverse=True)}
        running: dict[Future[Outcome], Task] = {}
        losses: list[str] = []
        total, total_cost = len(waiting), sum(map(cost, waiting.values()))
        with progress(label) as report:
            while waiting or running:
                self._start(waiting, running)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task = running.pop(future)
                    if (error := future.exception()) is None:
                        self._store.put(task, future.result())
                    elif isinstance(error, BrokenProcessPool) and losses.count(task.key) < MOST_LOST_WORKERS:
                        losses.append(task.key)
                        waiting[task.key] = task
                    else:
                        self._fail(task, _in_words(error))
                left = [*waiting.values(), *running.values()]
                report(1 - sum(map(cost, left)) / total_cost, f"{total - len(left)} of {total} tasks")

    def _missing(self, tasks: Iterable[Task]) -> Iterator[Task]:
        """Yield the tasks that are not stored, each after the tasks that it needs."""
        for task in tasks:
            if task.key not in self._failures and not self._store.has(task):
                yield from self._missing(task.needs)
                yield task

    def _start(self, waiting: dict[str, Task], running: dict[Future[Outcome], Task]) -> None:
        for task in list(waiting.values()):
            if len(running) >= self._workers.room:
                return
            if failed := [need for need in task.needs if need.key in self._failures]:
                self._fail(waiting.pop(task.key), f"it needs {failed[0].label}, which failed")
            elif all(self._store.has(need) for need in task.needs):
                inputs = {name: self._store.path_of(source) for name, source in task.inputs.items()}
                running[self._workers.submit(task, inputs, self._store.work_folder(task))] = waiting.pop(task.key)

    def _fail(self, task: Task, cause: str) -> None:
        self._failures[task.key] = {"cell": task.label, "error": cause}


def _in_words(error: BaseException) -> str:
    error = getattr(error, "cause", None) or error  # Ray wraps what a task raised
    return str(error) if isinstance(error, ForesightError) else f"{type(error).__name__}: {error}"
