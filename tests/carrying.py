"""A toy task for labelling: a hand fetches a block and carries it to a goal. Near misses last as long."""

import numpy as np

from gpil_data import import_arrays

STEPS = 30


def carry(rng, kind="ok"):
    """Rows of hand, block and goal. The hand is at the block at step 10."""
    home, block, goal = rng.uniform(-0.1, 0.1, (3, 2)) + np.array([[0, -0.6], [-0.6, 0], [0.6, 0.4]])
    aim = goal + np.array([0, 0.4]) * (kind == "wrong")
    hand = np.concatenate([np.linspace(home, block, 11), np.linspace(block, aim, 21)[1:]])
    let_go = {"miss": 10, "drop": 20}.get(kind, STEPS)
    blocks = hand[np.arange(STEPS + 1).clip(10, let_go)]
    return np.hstack([hand, blocks, np.tile(goal, (STEPS + 1, 1))]) + rng.normal(0, 0.001, (STEPS + 1, 6))


def carries(good=21, bad=("miss", "drop", "wrong") * 3, seed=0):
    """The failures come first."""
    rng = np.random.default_rng(seed)
    return [carry(rng, kind) for kind in (*bad, *["ok"] * good)]


def filmed(rows, size=32):
    """The hand in red, the block in green and the goal in blue."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, size)] * 2), axis=-1)[:, :, None]
    return (255 * np.exp(-15 * ((rows.reshape(-1, 1, 1, 3, 2) - grid) ** 2).sum(axis=-1))).astype(np.uint8)


def stored(episodes, dataset_id="lab/pile-v0", **more):
    import_arrays(dataset_id, episodes, **more)
    return dataset_id
