"""Random episodes, written as each recorder lays them out, import as exactly what was written."""

import json
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from minari.data_collector import EpisodeBuffer

from gpil_data import import_dataset, read_episodes
from gpil_data.episodes import leaves

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@dataclass
class Take:
    states: np.ndarray  # T + 1
    actions: np.ndarray  # T
    won: bool

    @property
    def last(self):
        return np.arange(len(self.actions)) == len(self.actions) - 1

    @property
    def goal(self):
        return self.last & self.won

    @property
    def padded(self):
        return np.concatenate([self.actions, self.actions[:1]])

    def steps(self):
        return {"rewards": self.goal * 1.0, "terminations": self.goal, "truncations": self.last & ~self.goal}


def takes_of(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64, np.int16, np.uint8, np.float16][seed % 5]
    width, outcomes = rng.integers(2, 7), rng.permutation([True, True, False, *(rng.random(4) < 0.5)])
    takes = []
    for won in outcomes[: rng.integers(6, 8)]:
        steps = rng.integers(2, 12)
        actions = rng.integers(5, size=steps) if seed % 2 else rng.normal(size=(steps, 2))
        takes.append(Take(rng.uniform(0, 250, (steps + 1, width)).astype(dtype), actions, bool(won)))
    return takes


def in_turn(episodes):
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}


def groups(path, pattern, episodes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "a") as file:
        for index, arrays in enumerate(episodes):
            file.create_group(pattern.format(index)).update(arrays)
    return path


def robomimic(takes):
    pairs = ({"obs/s": t.states[:-1], "next_obs/s": t.states[1:], "actions": t.actions} for t in takes)
    episodes = [
        pair | {"rewards": t.goal * 1.0, "dones": t.last} for pair, t in zip(pairs, takes, strict=True)
    ]
    return groups("a.hdf5", "data/demo_{}", episodes)


def isaac_lab(takes):
    episodes = [{"obs/s": t.states, "obs/last_action": t.padded, "actions": t.padded} for t in takes]
    with h5py.File(groups("a.hdf5", "data/demo_{}", episodes), "a") as file:
        for index, take in enumerate(takes):
            file[f"data/demo_{index}"].attrs["success"] = take.won
    return "a.hdf5"


def maniskill(takes):
    return groups(
        "a.h5", "traj_{}", [{"obs": t.states, "actions": t.actions, "success": t.goal} for t in takes]
    )


def aloha_folder(takes):
    Path("task").mkdir()
    for index, take in enumerate(takes):
        with h5py.File(f"task/episode_{3 * index}.hdf5", "w") as file:
            file.update({"observations/qpos": take.states, "action": take.padded})
            file.attrs.update(sim=False, success=take.won)
    return "task"


def npz_folder(takes):
    Path("task").mkdir()
    for index, take in enumerate(takes):
        np.savez(f"task/{index}.npz", obs=take.states, actions=take.actions, success=take.won)
    return "task"


def d4rl(takes):
    rows = [
        {"observations": t.states[:-1], "next_observations": t.states[1:], "actions": t.actions, **t.steps()}
        for t in takes
    ]
    with h5py.File("a.hdf5", "w") as file:
        file.update(in_turn(rows))
    return "a.hdf5"


def authors_pt(takes):
    import torch

    rows = [
        {"obs": t.states[:-1], "next_obs": t.states[1:], "actions": t.actions}
        | {"done": t.last, "ep_found_goal": t.goal}
        for t in takes
    ]
    torch.save({key: torch.from_numpy(array) for key, array in in_turn(rows).items()}, "a.pt")
    return "a.pt"


def ogbench(takes):
    rows = [{"observations": t.states, "actions": t.padded, "terminals": np.r_[False, t.last]} for t in takes]
    np.savez("a.npz", **in_turn([row for row, take in zip(rows, takes, strict=True) if take.won]))
    return "a.npz"


def padded_npz(takes):
    def padded(arrays, rows):
        return [np.concatenate([a, np.zeros((rows - len(a), *a.shape[1:]), a.dtype)]) for a in arrays]

    obs, actions = padded([t.states for t in takes], 13), padded([t.actions for t in takes], 12)
    np.savez(
        "a.npz",
        obs=obs,
        actions=actions,
        lengths=[len(t.actions) for t in takes],
        success=[t.won for t in takes],
    )
    return "a.npz"


def imitation_npz(takes):
    indices = np.cumsum([len(t.actions) for t in takes])[:-1]
    np.savez(
        "a.npz",
        indices=indices,
        **in_turn([{"obs": t.states, "acts": t.actions, "rews": t.goal - 1.0} for t in takes]),
    )
    return "a.npz"


def imitation_folder(takes):
    Path("saved").mkdir()
    Path("saved/state.json").write_text('{"_data_files": [{"filename": "data-0.arrow"}]}')
    table = pa.Table.from_pylist(
        [{"obs": t.states.tolist(), "acts": t.actions.tolist(), "rews": t.goal * 5.0} for t in takes]
    )
    with pa.ipc.new_stream("saved/data-0.arrow", table.schema) as writer:
        writer.write(table)
    return "saved"


def replay_buffer(takes):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=np.cumsum([len(t.states) for t in takes]))
    rows = [{"state": t.states, "action": t.padded, "is_success": np.r_[False, t.goal]} for t in takes]
    for key, array in in_turn(rows).items():
        group.create_array(f"data/{key}", data=array)
    return "a.zarr"


def lerobot(takes):
    Path("robot/meta").mkdir(parents=True)
    for index, take in enumerate(takes):
        count = len(take.states)
        columns = {
            "episode_index": [index] * count,
            "frame_index": range(count),
            "action": take.padded.tolist(),
        }
        columns |= {"observation.state": take.states.tolist(), "next.reward": np.r_[False, take.goal] * 1.0}
        pq.write_table(pa.table(columns), f"robot/{index}.parquet")
    info = {"codebase_version": "v2.1", "total_episodes": len(takes), "chunks_size": 9, "fps": 10}
    info |= {
        "data_path": "{episode_index}.parquet",
        "features": {key: {"dtype": "float32"} for key in columns},
    }
    Path("robot/meta/info.json").write_text(json.dumps(info))
    entries = ({"episode_index": index, "length": len(take.states)} for index, take in enumerate(takes))
    Path("robot/meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
    return "robot"


def stock_minari(takes):
    states, actions = takes[0].states, takes[0].actions
    minari.create_dataset_from_buffers(
        "lab/stock-v0",
        [EpisodeBuffer(observations=t.states, actions=t.actions, infos={}, **t.steps()) for t in takes],
        observation_space=gym.spaces.Box(0, 250, states.shape[1:], states.dtype),
        action_space=gym.spaces.Discrete(5) if actions.ndim == 1 else gym.spaces.Box(-9, 9, (2,), float),
    )
    return "lab/stock-v0"


def old_minari(takes):
    episodes = [{"observations": t.states, "actions": t.actions, **t.steps()} for t in takes]
    with h5py.File(groups("old-v0/data/main_data.hdf5", "episode_{}", episodes), "a") as file:
        file.attrs["total_episodes"] = len(takes)
    return "old-v0"


def csv(takes):
    heads = [f"s{at}" for at in range(takes[0].states.shape[1])]
    heads += [f"action_{at}" for at in range(takes[0].actions[0].size)]
    lines = [",".join(["subject", "trial", "step", *heads, "result"])]
    for index, take in enumerate(takes):
        for step, (state, action) in enumerate(zip(take.states, take.padded, strict=True)):
            cells = ["AB"[index // 4], index % 4, step, *state.tolist(), *action.ravel().tolist()]
            lines.append(",".join(map(str, [*cells, "success" if take.won else "timeout"])))
    Path("a.csv").write_text("\n".join(lines))
    return "a.csv"


LAYOUTS = [
    *(robomimic, isaac_lab, maniskill, aloha_folder, npz_folder, d4rl, authors_pt, ogbench, padded_npz),
    *(imitation_npz, imitation_folder, replay_buffer, lerobot, stock_minari, old_minari, csv),
]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("write", LAYOUTS)
def test_the_successes_come_back_exactly(write, seed):
    takes = takes_of(seed)
    import_dataset(write(takes), "lab/new-v0")
    for episode, take in zip(read_episodes("lab/new-v0"), [t for t in takes if t.won], strict=True):
        (states,) = leaves(episode.observations)
        assert states.tolist() == take.states.tolist()
        assert episode.actions.tolist() == take.actions.tolist()
