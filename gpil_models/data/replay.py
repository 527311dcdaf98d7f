"""A ring buffer of named columns."""

import numpy as np

MOST_BYTES = 2**31


class ReplayBuffer:
    """Keeps the latest `capacity` rows, or as many as fit in 2 GiB. The first `add` fixes the columns."""

    STATE = ("capacity", "columns", "written")

    def __init__(self, capacity: int) -> None:
        self.capacity, self.written = capacity, 0
        self.columns: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(self, **columns: np.ndarray) -> None:
        count = len(next(iter(columns.values())))
        if not count:
            return
        if not self.columns:
            self.capacity = min(self.capacity, MOST_BYTES // sum(x[:1].nbytes for x in columns.values()))
            self.columns = {name: x[:0] for name, x in columns.items()}
        # The columns grow as they fill, since a checkpoint holds them whole.
        needed = min(self.capacity, self.written + count)
        for name, x in self.columns.items():
            if len(x) < needed:
                room = min(self.capacity, needed * 3 // 2) - len(x)
                self.columns[name] = np.concatenate([x, np.zeros((room, *x.shape[1:]), x.dtype)])
        slots = np.arange(self.written, self.written + count)[-self.capacity :] % self.capacity
        for name, values in columns.items():
            self.columns[name][slots] = values[-self.capacity :]
        self.written += count

    def take(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[slots] for name, column in self.columns.items()}

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.take(rng.integers(len(self), size=count))
