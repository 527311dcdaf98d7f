"""Experts that were trained by RL and ship as plain arrays."""

from importlib.resources import files

import numpy as np
from threadpoolctl import ThreadpoolController

from gpil_data.tasks.base import Expert


def trained_expert(task: str) -> Expert:
    """The tanh network that `gpil expert TASK` writes."""
    with (files("gpil_data.tasks") / "experts" / f"{task}.npz").open("rb") as file:
        arrays = {name: array.astype(np.float32) for name, array in np.load(file).items()}
    pools = ThreadpoolController()

    def act(obs: np.ndarray) -> np.ndarray:
        # Threads change how products are rounded, and the demos would then depend on the core count.
        with pools.limit(limits=1, user_api="blas"):
            hidden = np.clip((obs - arrays["mean"]) / arrays["std"], -10, 10)
            for layer in (0, 1):
                hidden = np.tanh(hidden @ arrays[f"weight{layer}"] + arrays[f"bias{layer}"])
            return np.clip(hidden @ arrays["weight2"] + arrays["bias2"], -1, 1)

    return act
