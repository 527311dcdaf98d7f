"""Your own environment and 50 recordings without actions, to a trained policy.

Once this has run, the command line can do the same from this folder:

    gpil train own_simulator:Puck-v0 --dataset example/puck-v0
"""

import argparse

import gymnasium as gym
import numpy as np

from gpil_data import Episode, list_datasets, write_dataset


class Puck(gym.Env):
    """Push a sliding puck to a target."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)  # position, velocity, target
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-1, 1, (2, 2))
        self.velocity = np.zeros(2)
        return self.observe(), {}

    def step(self, action):
        self.velocity = 0.8 * self.velocity + 0.03 * action
        self.position = self.position + self.velocity
        success = np.linalg.norm(self.position - self.target) < 0.1
        return self.observe(), 0.0, False, False, {"is_success": success}  # it needs no reward

    def observe(self):
        return np.concatenate([self.position, self.velocity, self.target], dtype=np.float32)


gym.register("Puck-v0", entry_point=Puck, max_episode_steps=50)


def record(seed):
    """The observations of a PD controller, from its start to the target."""
    env, info = Puck(), {}
    states = [env.reset(seed=seed)[0]]
    while not info.get("is_success"):
        position, velocity, target = states[-1].reshape(3, 2)
        obs, _, _, _, info = env.step(np.clip(3 * (target - position) - 8 * velocity, -1, 1))
        states.append(obs)
    return Episode(np.array(states))


if __name__ == "__main__":
    from gpil_rl import TrainConfig, train

    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=50_000)
    steps = parser.parse_args().steps

    if "example/puck-v0" not in list_datasets():
        write_dataset("example/puck-v0", map(record, range(50)), Puck.observation_space)
    result = train(TrainConfig(task="Puck-v0", dataset="example/puck-v0", steps=steps))
    print(f"Success {result['success_rate']:.0%} with the success signal on; see {result['folder']}")
