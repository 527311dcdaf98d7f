"""Label a pile of demos, some of them failed, and train d3rlpy's IQL on the dataset with our reward.

It needs d3rlpy; docs/label.md says how to install it beside this toolkit.
"""

import argparse
import tempfile
import uuid

import d3rlpy
import minari
import numpy as np

from gpil_data import import_arrays
from gpil_rl import label_dataset, write_rewarded

parser = argparse.ArgumentParser()
parser.add_argument("--updates", type=int, default=300)
updates = parser.parse_args().updates
rng, name = np.random.default_rng(0), f"example/reach-{uuid.uuid4().hex[:8]}"


def reach(act):
    """A point has 20 steps to get to the origin. Returns its places and its actions."""
    places, actions = [rng.uniform(0.5, 1, 2)], []
    for _ in range(20):
        actions.append(np.clip(act(places[-1]), -1, 1))
        places.append(places[-1] + 0.08 * actions[-1])
    return np.array(places, np.float32), np.array(actions, np.float32)


def demo(aim):
    return reach(lambda place: 3 * (aim - place) + rng.normal(0, 0.05, 2))


observations, actions = zip(*map(demo, [(0, 0)] * 28 + [(0, 1.5)] * 12), strict=True)
import_arrays(f"{name}-v0", observations, actions)
with tempfile.TemporaryDirectory() as folder:
    print(label_dataset(f"{name}-v0", folder).summary[0])
    rewarded = write_rewarded(folder, f"{name}-rewarded-v0")

# d3rlpy's own Minari loader wants an environment, which recorded data does not have.
episodes = [
    d3rlpy.dataset.Episode(each.observations[:-1], each.actions, each.rewards[:, None], each.terminations[-1])
    for each in minari.load_dataset(rewarded.id)
]
d3rlpy.seed(0)
iql = d3rlpy.algos.IQLConfig(
    actor_learning_rate=2e-3,
    critic_learning_rate=2e-3,
    batch_size=64,
    gamma=0.9,
    reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(),
).create()
buffer, quiet = d3rlpy.dataset.create_infinite_replay_buffer(episodes), d3rlpy.logging.NoopAdapterFactory()
iql.fit(buffer, n_steps=updates, n_steps_per_epoch=updates, logger_adapter=quiet, show_progress=False)

ends = np.array([reach(lambda place: iql.predict(place[None])[0])[0][-1] for _ in range(20)])
success_rate = np.mean(np.linalg.norm(ends, axis=1) < 0.2)
print(f"The policy ends within 0.2 of the origin in {success_rate:.0%} of 20 episodes.")
