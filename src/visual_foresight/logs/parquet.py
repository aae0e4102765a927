"""Rows of a parquet file, a few at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from visual_foresight.core.frames import Array
from visual_foresight.logs.dataset import MOST_NUMBERS, MOST_STEPS
from visual_foresight.logs.findings import FlawError, flaws_of, require_at_most

MOST_ROWS, MOST_GROUP_BYTES = 50_000_000, 4 * 2**30
ROWS_AT_ONCE, BUFFER_BYTES = 4096, 2**20


def columns(path: Path) -> dict[str, bool]:
    """Whether each column holds numbers."""
    with _opened(path) as file:
        return {each.name: _holds_numbers(each.type) for each in file.schema_arrow}


def rows_of(path: Path, episode: int | None = None) -> range:
    """All rows, or those of one episode in a file that holds several."""
    with _opened(path) as file:
        if episode is None:
            return range(file.metadata.num_rows)
        runs = _runs(path, path.stat().st_mtime_ns).get(episode, [])
    if len(runs) != 1:
        raise FlawError("length", f"{path} has {'scattered' if runs else 'no'} rows of the episode.")
    return runs[0]


def numbers(path: Path, names: Sequence[str], episode: int | None = None) -> list[Array]:
    """These columns, each with a row for every step."""
    rows, count = rows_of(path, episode), 0
    require_at_most(path, len(rows), MOST_STEPS, "rows in an episode")
    if not rows:
        raise FlawError("length", f"{path} has no rows.")
    parts: dict[str, list[Array]] = {name: [] for name in names}
    with flaws_of(path, pa.ArrowException):
        for batch in batches(path, names, rows):
            for name, part in parts.items():
                part.append(_as_numbers(name, batch[name]))
                count += part[-1].size
            require_at_most(path, count, MOST_NUMBERS, "or more numbers in an episode")
        return [np.concatenate(parts[name]) for name in names]


def batches(path: Path, names: Sequence[str], rows: range, size: int = ROWS_AT_ONCE) -> Iterator[Any]:
    with _opened(path) as file:
        if lacking := [name for name in names if name not in file.schema_arrow.names]:
            raise FlawError("missing", f"{path} has no column {lacking[0]}.")
        place = 0
        for group in range(file.num_row_groups):
            stored = file.metadata.row_group(group)
            if place + stored.num_rows <= rows.start:
                place += stored.num_rows
                continue
            require_at_most(path, stored.total_byte_size, MOST_GROUP_BYTES, "bytes in a group of rows")
            for batch in file.iter_batches(size, [group], list(names), use_threads=False):
                first, place = place, place + len(batch)
                if place > rows.start:
                    yield batch[max(0, rows.start - first) : rows.stop - first]
                if place >= rows.stop:
                    return


@lru_cache(maxsize=2)
def _runs(path: Path, changed_at: int) -> dict[int, list[range]]:
    """The stretches of rows that each episode has."""
    runs: dict[int, list[range]] = {}
    place = 0
    for batch in batches(path, ["episode_index"], rows_of(path)):
        encoded = compute.run_end_encode(pa.array(_as_numbers("episode_index", batch[0]).ravel()))
        ends = [place + end for end in encoded.run_ends.to_pylist()]
        for episode, end in zip(encoded.values.to_pylist(), ends, strict=True):
            own = runs.setdefault(episode, [])
            own.append(range(own.pop().start if own and own[-1].stop == place else place, end))
            place = end
    return runs


def _holds_numbers(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if hasattr(kind, "value_field"):
        return _holds_numbers(kind.value_type)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _as_numbers(name: str, column: Any) -> Array:
    if not _holds_numbers(column.type):
        raise ValueError(f"its column {name} holds {column.type}, not numbers")
    column, shape = getattr(column, "storage", column), [len(column)]
    while hasattr(column.type, "value_field"):
        if column.null_count or len(lengths := column.value_lengths().unique()) != 1:
            raise ValueError(f"the rows of its column {name} differ in length")
        column, shape = column.flatten(), [*shape, lengths[0].as_py()]
    return np.array(column.to_numpy(zero_copy_only=False)).reshape(shape)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with (
        flaws_of(path, pa.ArrowException),
        path.open("rb") as stream,
        parquet.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False) as file,
    ):
        require_at_most(path, file.metadata.num_rows, MOST_ROWS, "rows")
        yield file
