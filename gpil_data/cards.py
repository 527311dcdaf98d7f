"""A dataset's card: what it holds, how to build it again, and a picture of what it covers."""

import json
import re
import shlex
from pathlib import Path

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.layout import Layout
from gpil_data.loading import read_episodes
from gpil_data.store import DatasetInfo, dataset_info
from gpil_data.tasks import TASKS, make_task


def build_command(info: DatasetInfo) -> str:
    details = info.details
    words = ["gpil", "data", "build", details["task"]]
    for name, value in details["split"].items():
        words += [f"--{name}", f"{value:g}"]
    words += ["--episodes", info.episodes, "--seed", details["seed"]]
    if "action_noise" in details:
        words += ["--action-noise", details["action_noise"]]
    if "run_on" in details:
        words += ["--run-on", *details["run_on"]]
    if "env_kwargs" in details:
        words += ["--env-kwargs", json.dumps(details["env_kwargs"])]
    return shlex.join(map(str, words)) + (" --no-actions" if info.action_space is None else "")


def built(info: DatasetInfo) -> bool:
    """Whether `gpil data build` made the dataset as it is."""
    return {"task", "split", "seed"} <= info.details.keys()


def code(value: object) -> str:
    """Markdown that shows any text as it is, on one line."""
    text = " ".join(str(value).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def card(info: DatasetInfo) -> str:
    """The card as Markdown."""
    details = info.details
    try:
        observations: object = Layout.of(info.observation_space)
    except GpilError:
        observations = info.observation_space
    facts = {
        "Episodes": info.episodes,
        "Steps": f"{info.steps} ({info.steps / max(1, info.episodes):.1f} per episode)",
        "Observations": code(observations),
        "Actions": "none" if info.action_space is None else code(info.action_space),
    }
    if built(info):
        facts["Build command"] = code(build_command(info))
    elif info.description:
        facts["Description"] = code(info.description)
    if "source" in details:
        facts["Source"] = code(", ".join(f"{key}: {value}" for key, value in details["source"].items()))
    if "content_hash" in details:
        facts["Content hash"] = code(details["content_hash"])
        facts["Written with"] = code(", ".join(f"{name} {v}" for name, v in details["versions"].items()))
    return "\n".join([f"# {info.id}", "", *(f"- {name}: {value}" for name, value in facts.items())])


def write_card(dataset_id: str, folder: Path) -> Path:
    info = dataset_info(dataset_id)
    path = folder / f"{dataset_id.removeprefix('gpil/').replace('/', '-')}.md"
    folder.mkdir(parents=True, exist_ok=True)
    text = card(info)
    if info.details.get("task") in TASKS:
        draw_coverage(info, path.with_suffix(".png"))
        text += f"\n\n![Starts and goals of the demos, over those that a learner meets]({path.stem}.png)"
    path.write_text(text + "\n", encoding="utf-8")
    return path


def draw_coverage(info: DatasetInfo, path: Path) -> None:
    """The demos' starts and goals, over those of the task's hardest level."""
    from matplotlib.figure import Figure

    name = info.details["task"]
    env = make_task(
        name, 1500 if name != "hand-rotate" else 150, noise=max(make_task(name).noises, default=None)
    )
    everywhere = env.start_and_goal(env.reset(seed=0)[0])
    shown = env.start_and_goal(np.stack([episode.observations[0] for episode in read_episodes(info.id)]))
    figure = Figure(figsize=(6, 3.7), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, title, full, demos in zip(panels, ("Starts", "Goals"), everywhere, shown, strict=True):
        axes.scatter(*full.T, s=30, color="0.82", linewidths=0, label="hardest level")
        axes.scatter(*demos.T, s=8, color="tab:blue", linewidths=0, label="demos")
        axes.set(title=title, aspect="equal")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=80)
