"""A task that every method learns in seconds: move a point to a goal in the plane."""

import numpy as np

from gpil_data import Episode, write_dataset
from gpil_data.tasks.base import Task, unbounded, unit_box
from gpil_data.tasks.recording import expert_batch


class Point(Task):
    ends_on_success = True
    noises = (1.0,)
    demo_episodes = 100
    goal_slices = (slice(0, 2), slice(2, 4))
    goal_radius = 0.25

    def _build(self):
        self.state = np.zeros((self.num_envs, 4))
        return unbounded(4), unit_box(2)

    def _reset(self, ids):
        start, angle = self.np_random.uniform(-1, 1, (len(ids), 2)), self.np_random.uniform(0, 6.3, len(ids))
        self.state[ids] = np.column_stack([start, start[:, 0] + np.cos(angle), start[:, 1] + np.sin(angle)])

    def _advance(self, actions):
        self.state[:, :2] += 0.2 * actions

    def _observe(self):
        return self.state.astype(np.float32)

    def _success(self):
        return self.goal_reached(self.state)

    def demo_finished(self, obs, success):
        return np.linalg.norm(obs[:, :2] - obs[:, 2:], axis=1) < 0.06

    def expert(self, rng):
        return lambda obs: np.clip(2 * (obs[:, 2:] - obs[:, :2]) + rng.normal(0, 0.1, (len(obs), 2)), -1, 1)


def write_demos(dataset_id, change=lambda episode: episode, actions=True):
    env = Point(100, max_episode_steps=20, autoreset_mode="Disabled")
    episodes = [change(episode) for episode in expert_batch(env, np.random.default_rng(0)) if episode]
    action_space = env.single_action_space if actions else None
    return write_dataset(dataset_id, episodes, env.single_observation_space, action_space).id


def misleading(episode):
    """The same motion under a goal that lies the other way, so that imitating it misses the real one."""
    obs = episode.observations.copy()
    obs[:, 2:] = 2 * obs[0, :2] - obs[0, 2:]
    return Episode(obs, episode.actions)
