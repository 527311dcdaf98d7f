"""A learner's rollouts in zarr, written as it trains and replayed later with no simulator.

The group holds one `[T, N, ...]` array for each field of `Rollout`. Its `steps` attribute is written last
and says how much of them is whole, so a killed run leaves an archive that opens.
"""

from dataclasses import fields
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from pydantic import TypeAdapter
from zarr.codecs import BloscCodec, Crc32cCodec

from gpil_data.errors import GpilError
from gpil_data.files import reading
from gpil_data.layout import Layout
from gpil_models.data.rollouts import Rollout, Shortcuts

FORMAT_VERSION = 2
ARCHIVE = "rollouts.zarr"  # its name in a run folder
LAYOUT = TypeAdapter(Layout)
CHUNK_BYTES = 2**20
WRITE_BYTES = 2**24  # zarr takes milliseconds per write, so rollouts wait in memory until there is this much


class ArchiveWriter:
    """Appends rollouts of packed rows in `layout`. Its state is its length, so it can be resumed."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        self.steps = 0
        self.waiting: list[dict[str, np.ndarray]] = []

    def add(self, rollout: Rollout) -> None:
        self.waiting.append({name: array for name, array in vars(rollout).items() if array is not None})
        if 2 * rollout.obs.nbytes * len(self.waiting) >= WRITE_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self.waiting:
            return
        group: Any = zarr.open_group(self.path, mode="a")
        if not self.steps and "gpil" in group.attrs:
            raise GpilError(f"{self.path} already holds an archive")
        end = self.steps + sum(len(columns["obs"]) for columns in self.waiting)
        for name in self.waiting[0]:
            block = np.concatenate([columns[name] for columns in self.waiting])
            if not self.steps:
                group.create_array(
                    name,
                    shape=(0, *block.shape[1:]),
                    chunks=(int(np.clip(CHUNK_BYTES // block[0].nbytes, 1, 4096)), *block.shape[1:]),
                    dtype=block.dtype,
                    chunk_key_encoding={"name": "default", "separator": "."},
                    compressors=[BloscCodec(cname="lz4"), Crc32cCodec()],
                )
            array = group[name].with_config({"write_empty_chunks": True})  # so that a lost chunk shows
            array.resize((end, *block.shape[1:]))
            array[self.steps : end] = block
        self._commit(end)

    def _commit(self, steps: int) -> None:
        layout = LAYOUT.dump_python(self.layout, mode="json")
        described = {"format_version": FORMAT_VERSION, "steps": steps, "layout": layout}
        zarr.open_group(self.path, mode="r+").attrs["gpil"] = described
        self.steps, self.waiting = steps, []

    def state_dict(self) -> dict[str, int]:
        self.flush()
        return {"steps": self.steps}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Forget what was written after the state was taken."""
        if state["steps"]:
            if RolloutArchive(self.path, self.layout).steps < state["steps"]:
                raise GpilError(f"{self.path} is shorter than it was at the run's checkpoint")
            self._commit(state["steps"])


class RolloutArchive:
    """Replays an archive in order, as the `RolloutSource` of a `RolloutDataModule`.

    Args:
        path: an archive, or the folder of a run with one.
        layout: that of the model to be fitted, `model.profile.layout`. An archive of other rows is refused.
        round_steps: about how many transitions each round gives.
        passes: how many times to go through the archive.
    """

    STATE = ("rounds", "replayed")

    def __init__(self, path: str | Path, layout: Layout, round_steps: int = 4096, passes: int = 1) -> None:
        self.path = path = Path(path, ARCHIVE) if Path(path, ARCHIVE).exists() else Path(path)
        if round_steps < 1 or passes < 1:
            raise GpilError(f"a replay needs at least one step and one pass; got {round_steps} and {passes}")
        if not (path / "zarr.json").is_file():
            raise GpilError(f"{path} holds no rollout archive; `gpil train --archive` writes one")
        with reading(f"the archive {path}"):
            group: Any = zarr.open_group(path, mode="r")
            if "gpil" not in group.attrs:
                raise GpilError(f"{path} is not a rollout archive of gpil")
            described = group.attrs["gpil"]
            if described["format_version"] > FORMAT_VERSION:
                raise GpilError(f"{path} was written by a newer gpil; upgrade to open it")
            self.stored, self.layout = LAYOUT.validate_python(described["layout"]), layout
            self._check_layout(self.stored, layout)
            self.steps = int(described["steps"])
            self.has_success = "success" in group
            names = [field.name for field in fields(Rollout) if field.name != "success" or self.has_success]
            self.arrays = {name: group[name] for name in names}
            self._check_chunks()
        self.length = max(1, round_steps // self.arrays["obs"].shape[1])
        self.starts = list(range(0, self.steps, self.length)) * passes
        self.rounds = self.replayed = 0
        self.budget = self.steps * self.arrays["obs"].shape[1]

    def _check_chunks(self) -> None:
        """zarr would read a missing chunk as zeros."""
        for name, array in self.arrays.items():
            for index in range(ceil(self.steps / array.chunks[0])):
                key = array.metadata.encode_chunk_key((index, *(0,) * (array.ndim - 1)))
                if not (self.path / name / key).is_file():
                    raise GpilError(f"the archive {self.path} is damaged: it lacks the chunk {name}/{key}")

    @staticmethod
    def _check_layout(stored: Layout, layout: Layout) -> None:
        if stored.parts != layout.parts:
            raise GpilError(f"the archive's observations are {stored}, but the reward's are {layout}")
        if stored.sight != layout.sight:
            raise GpilError("the archive holds other features of its frames than this reward reads")
        if stored.entities != layout.entities:
            raise GpilError("the archived run and the reward read their grid differently; see demos.entities")

    def read(self, start: int, stop: int) -> Rollout:
        with reading(f"the archive {self.path}"):
            columns = {name: array[start : min(stop, self.steps)] for name, array in self.arrays.items()}
        # A user's simulator starts new episodes when its run is resumed, which cuts the running ones short.
        jumps = (columns["next_obs"][:-1] != columns["obs"][1:]).any(axis=2)
        columns["truncated"][:-1] |= jumps & ~columns["terminated"][:-1]
        columns |= {name: self.layout.adopted(columns[name], self.stored) for name in ("obs", "next_obs")}
        return Rollout(**columns)

    @property
    def finished(self) -> bool:
        return self.rounds == len(self.starts)

    def collect(self) -> Rollout:
        if self.finished:
            raise GpilError(f"the archive {self.path} has been replayed to its end")
        start = self.starts[self.rounds]
        self.rounds += 1
        return self.read(start, start + self.length)

    def learn(
        self, rollout: Rollout, rewards: np.ndarray, shortcuts: Shortcuts | None = None
    ) -> dict[str, float]:
        """There is no policy to improve, so this only counts."""
        self.replayed += int(rollout.valid.sum())
        return {"replayed_steps": self.replayed}
