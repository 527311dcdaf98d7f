"""Arrow tables: their nested lists as arrays, and imitation's dataset folders."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.files import require
from gpil_data.import_options import ImportOptions
from gpil_data.importers.source import Columns, Source, columns_of


def arrow_rows(column: Any) -> np.ndarray:
    """An Arrow array of numbers, or of lists nested to any depth, with one row per entry."""
    column, shape = getattr(column, "storage", column), [len(column)]
    while hasattr(column, "flatten"):
        flat = column.flatten()
        shape.append(len(flat) // max(1, len(column)))
        column = flat
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def read(path: Path, options: ImportOptions, stack: ExitStack) -> Source:
    """imitation's later format: a Hugging Face dataset with one row per episode."""
    require("pyarrow", "reading imitation's dataset folders")
    import pyarrow as pa

    def episodes() -> Iterator[Columns]:
        for shard in sorted(path.glob("data-*.arrow")):
            table = pa.ipc.open_stream(stack.enter_context(pa.memory_map(str(shard)))).read_all()
            keys = [key for key in ("obs", "acts", "rews") if key in table.column_names]
            for row in range(len(table)):
                yield columns_of({key: arrow_rows(table[key][row].values) for key in keys}, options.size)

    shards = [entry["filename"] for entry in json.loads((path / "state.json").read_bytes())["_data_files"]]
    if missing := [name for name in shards if not (path / name).exists()]:
        raise GpilError(f"{path} lacks its file {missing[0]}")
    return Source(format="imitation", episodes=episodes, observations={"": ["obs"]}, actions=["acts"])
