"""A short GIF of a run's final policy.

It is drawn in a process of its own: MuJoCo picks its GL backend on import, and a broken driver can
crash the interpreter, which must not cost the run. That process replays actions, so it needs no torch.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from gpil_data.files import replacing
from gpil_data.tasks import make_task
from gpil_data.tasks.base import Task

EPISODES, MOST_FRAMES, SIZE = 3, 25, 192


def episodes_of(task: str, noise: float | None) -> tuple[Task, np.ndarray]:
    env = make_task(task, EPISODES, noise=noise, threads=1, autoreset_mode="Disabled")
    return env, env.reset(seed=0)[0]


def record(
    policy: Callable[[np.ndarray], np.ndarray], task: str, noise: float | None, path: Path
) -> str | None:
    """Write episodes side by side. Returns why there is no video, if there is none."""
    env, obs = episodes_of(task, noise)
    actions = []
    with closing(env):
        for _ in range(env.horizon):
            actions.append(policy(obs))
            obs = env.step(actions[-1])[0]
    variables = dict(os.environ)
    if sys.platform == "linux" and "DISPLAY" not in variables:
        variables.setdefault("MUJOCO_GL", "egl")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch) / "actions.npy", np.stack(actions))
        command = [sys.executable, "-m", __name__, task, str(noise), f"{scratch}/actions.npy", str(path)]
        drawn = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if drawn.returncode == 0:
        return None
    cause = (drawn.stderr.strip().splitlines() or [f"exit status {drawn.returncode}"])[-1]
    return f"No video: rendering failed with MUJOCO_GL={variables.get('MUJOCO_GL', '')} ({cause})"


def replay(task: str, noise: float | None, actions: np.ndarray, path: Path) -> None:
    env, _ = episodes_of(task, noise)
    stride = 1 if task == "navigation" else env.horizon // MOST_FRAMES
    panels = [env.draw(index, SIZE) for index in range(EPISODES)]
    frames, playing = [np.hstack(panels)], np.ones(EPISODES, dtype=bool)
    for step, action in enumerate(actions, start=1):
        success = env.step(action)[4]["is_success"]
        arrived = playing & success & (not env.judged_at_last_step)
        for index in np.flatnonzero(arrived if step % stride else playing):
            panels[index] = env.draw(int(index), SIZE)
        playing &= ~arrived
        if step % stride == 0 or not playing.any():
            frames.append(np.hstack(panels))
        if not playing.any():
            break
    env.close()
    first, *rest = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    durations = [1000 * stride // env.metadata["render_fps"]] * len(rest) + [800]
    with replacing(path) as scratch:
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)


if __name__ == "__main__":
    name, level, actions_file, out = sys.argv[1:]
    replay(name, None if level == "None" else float(level), np.load(actions_file), Path(out))
