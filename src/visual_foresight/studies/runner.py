"""Runs the cells that are not stored yet. One that fails takes only those that need it along."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool

from visual_foresight.errors import ForesightError
from visual_foresight.files import Header
from visual_foresight.progress import progress
from visual_foresight.studies.cells import Cell, Outcome, Store
from visual_foresight.studies.workers import Workers

MOST_LOST_WORKERS = 2  # for one cell


class Runner:
    def __init__(self, store: Store, workers: Workers) -> None:
        self._store, self._workers = store, workers
        self._failures: dict[str, Header] = {}

    @property
    def failures(self) -> list[Header]:
        return list(self._failures.values())

    def result(self, cell: Cell) -> Header | None:
        return self._store[cell] if self._store.has(cell) else None

    def run(self, label: str, cells: Iterable[Cell], cost: Callable[[Cell], float] = lambda cell: 1) -> None:
        """The costliest first, so that no core is left working alone at the end. Progress is counted in cost."""
        waiting = {cell.key: cell for cell in sorted(self._missing(cells), key=cost, reverse=True)}
        running: dict[Future[Outcome], Cell] = {}
        losses: list[str] = []
        total, total_cost = len(waiting), sum(map(cost, waiting.values()))
        with progress(label) as report:
            while waiting or running:
                self._start(waiting, running)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    cell = running.pop(future)
                    if (error := future.exception()) is None:
                        self._store.put(cell, future.result())
                    elif isinstance(error, BrokenProcessPool) and losses.count(cell.key) < MOST_LOST_WORKERS:
                        losses.append(cell.key)
                        waiting[cell.key] = cell
                    else:
                        self._fail(cell, _in_words(error))
                left = [*waiting.values(), *running.values()]
                report(1 - sum(map(cost, left)) / total_cost, f"{total - len(left)} of {total} cells")

    def _missing(self, cells: Iterable[Cell]) -> Iterator[Cell]:
        """Each after the cells that it needs."""
        for cell in cells:
            if cell.key not in self._failures and not self._store.has(cell):
                yield from self._missing(cell.needs)
                yield cell

    def _start(self, waiting: dict[str, Cell], running: dict[Future[Outcome], Cell]) -> None:
        for cell in list(waiting.values()):
            if len(running) >= self._workers.room:
                return
            if failed := [need for need in cell.needs if need.key in self._failures]:
                self._fail(waiting.pop(cell.key), f"it needs {failed[0].label}, which failed")
            elif all(self._store.has(need) for need in cell.needs):
                inputs = {name: self._store.path_of(source) for name, source in cell.inputs.items()}
                running[self._workers.submit(cell, inputs, self._store.work_folder(cell))] = waiting.pop(cell.key)

    def _fail(self, cell: Cell, cause: str) -> None:
        self._failures[cell.key] = {"cell": cell.label, "error": cause}


def _in_words(error: BaseException) -> str:
    error = getattr(error, "cause", None) or error  # Ray wraps what a task raised
    return str(error) if isinstance(error, ForesightError) else f"{type(error).__name__}: {error}"
