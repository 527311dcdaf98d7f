"""Unmarked piles of demos with near misses among them. A near miss lasts as long as its expert's episode.

The kinds are `drop` (the gripper opens late), `miss` (the arm makes its moves without the object), `wrong`
(the goal is off by 12 cm) and `short` (the arm slows down and stops short). One that succeeds is left out.
"""

import shutil
import uuid
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gpil_data import Episode, dataset_info, import_arrays, make_task, read_episodes, write_dataset
from gpil_data.store import exists, root
from gpil_data.tasks.base import unbounded, unit_box

KINDS = ("drop", "miss", "wrong", "short")


def aside(rng, length, count=()):
    angle = rng.uniform(0, 2 * np.pi, count)
    return length * np.stack([np.cos(angle), np.sin(angle), 0 * angle], axis=-1)


def fetch(task, kind, count, rng, noise, run_on):
    env, seed = make_task(task, count, noise=2.0, autoreset_mode="Disabled"), int(rng.integers(2**31))
    error = np.zeros((count, 16))
    error[:, 13:] = aside(rng, 0.12 * (kind == "wrong"), count)
    obs, expert, actions, lengths = env.reset(seed=seed)[0], env.expert(rng), [], np.zeros(count, int)
    for step in range(1, env.horizon + 1):
        actions.append(expert(obs + error))
        actions[-1][:, :3] = (actions[-1][:, :3] + rng.normal(0, noise, (count, 3))).clip(-1, 1)
        obs = env.step(actions[-1])[0]
        lengths[(lengths == 0) & (np.linalg.norm(obs[:, 3:6] - (obs + error)[:, 13:], axis=1) < 0.05)] = step
    actions = np.stack(actions, axis=1).astype(np.float32)
    for taken, length in zip(actions, lengths, strict=True):
        if kind == "miss":
            taken[:, 3:] = 0.05
        elif kind == "drop":
            taken[length - 5 :, 3:] = 1
        elif kind == "short":
            taken[length * 3 // 4 :, :3] *= 0.1
    seen, solved = [env.reset(seed=seed)[0]], []
    for step in range(env.horizon):
        obs, _, _, _, info = env.step(actions[:, step])
        seen.append(obs)
        solved.append(info["is_success"].copy())
    env.close()
    seen, solved = np.stack(seen, axis=1), np.stack(solved, axis=1)
    for at in np.flatnonzero(lengths):
        steps = min(env.horizon, lengths[at] + rng.integers(run_on + 1))
        if solved[at, steps - 1] if kind == "ok" else not solved[at, :steps].any():
            yield kind, Episode(seen[at, : steps + 1], actions[at, :steps])


def metaworld(task, successes, failures, rng, noise, run_on):
    from gpil_data.suites.metaworld import MetaWorldEnv

    env = MetaWorldEnv(task.removeprefix("metaworld/"))
    env.reset(seed=int(rng.integers(2**31)))

    def play(layout, kind, length):
        env.layouts.append(layout)
        seen, actions, arrival, error = [env.reset()[0]], [], None, np.zeros(39)
        error[4:7], error[36:] = aside(rng, 0.06 * (kind == "miss")), aside(rng, 0.12 * (kind == "wrong"))
        while len(actions) < (length or (arrival or 100)) + extra:
            action = env.expert(seen[-1] + error)
            if kind == "drop" and len(actions) >= 0.8 * length:
                action[3] = -1
            elif kind == "short" and len(actions) >= 0.75 * length:
                action[:3] *= 0.1
            actions.append((action + rng.normal(0, noise, 4)).clip(-1, 1).astype(np.float32))
            obs, _, _, _, info = env.step(actions[-1])
            seen.append(obs)
            arrival = arrival or (len(actions) if info["is_success"] else None)
        return Episode(np.stack(seen), np.stack(actions)), arrival

    for index in range(successes + failures):
        if not env.layouts:
            env.reset()
        layout, extra = env.layouts.pop() if env.layouts else None, rng.integers(run_on + 1)
        episode, length = play(layout, "ok", None)
        if length and index < successes:
            yield "ok", episode
        elif length:
            for kind in KINDS:
                episode, arrival = play(layout, kind, length)
                if not arrival:
                    yield kind, episode


def pool(task, seed, sloppy=True, successes=100, failures=12):
    """Episodes by kind, recorded once. Sloppy ones have noisy actions, and run on for up to 10 steps."""
    name = f"pools/{task}/{'sloppy' if sloppy else 'plain'}-{successes}-seed{seed}-v0"
    if not exists(name):
        rng, style = np.random.default_rng(seed), (0.1, 10) if sloppy else (0, 0)
        if task.startswith("metaworld/"):
            played = list(metaworld(task, successes, failures, rng, *style))
        else:
            style = (style[0] / 4, style[1])  # this expert waits until it is within 5 mm
            counts = {"ok": successes} | dict.fromkeys(KINDS, failures)
            played = [
                pair for kind, count in counts.items() for pair in fetch(task, kind, count, rng, *style)
            ]
        kinds, episodes = zip(*played, strict=True)
        spaces = unbounded(episodes[0].observations.shape[1]), unit_box(4)
        write_dataset(name, episodes, *spaces, details={"kinds": kinds})
    found = defaultdict(list)
    for kind, episode in zip(dataset_info(name).details["kinds"], read_episodes(name), strict=True):
        found[kind].append(replace(episode, success=None))
    return found


def pile(episodes, share, size, rng):
    """A shuffled pile, and which of its episodes succeed. The kinds of failure take turns."""
    kinds = [
        [each[at] for at in rng.permutation(len(each))] for kind, each in episodes.items() if kind != "ok"
    ]
    bad = [each[at] for at in range(size) for each in kinds if at < len(each)]
    size = min(size, int(len(episodes["ok"]) / (1 - share)), int(len(bad) / share) if share else size)
    bad = bad[: round(share * size)]
    good = [episodes["ok"][at] for at in rng.permutation(len(episodes["ok"]))[: size - len(bad)]]
    order = rng.permutation(len(good) + len(bad))
    return [[*good, *bad][at] for at in order], order < len(good)


@contextmanager
def stored(episodes):
    """The id of a dataset of these episodes. It is deleted afterwards, with any whose id starts like it."""
    first, folder = episodes[0], f"piles/{uuid.uuid4().hex}"
    actions = None if first.actions is None else [episode.actions for episode in episodes]
    space = None if first.actions is None else unit_box(first.actions.shape[1])
    try:
        observations = [episode.observations for episode in episodes]
        yield import_arrays(f"{folder}/pile-v0", observations, actions, action_space=space).info.id
    finally:
        shutil.rmtree(root() / folder, ignore_errors=True)
