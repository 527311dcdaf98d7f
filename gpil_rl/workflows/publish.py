"""`gpil publish` and `gpil pull`: trained models go to the places that datasets go to."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal

from gpil_data.cards import code
from gpil_data.errors import GpilError
from gpil_data.files import reading, scratch
from gpil_data.publishing import without_paths
from gpil_data.remotes import MARKER, Item, remote_at
from gpil_data.store import ID_PATTERN
from gpil_models.rewards.proximity import PROFILE
from gpil_models.rewards.saving import REWARD_FILE, load_tensors
from gpil_rl.algorithms.policy import POLICY_FILE, SPEC
from gpil_rl.envs.spaces import Actions
from gpil_rl.runs.folder import CONFIG, RESULT, read_json, write_json

FILES = {"policy": POLICY_FILE, "reward": REWARD_FILE}
# What travels of a run's config.json and result.json. `task` and `env_kwargs` must stay out, since
# `gpil eval` imports and calls what they name. The task goes as `trained_on`, which is only ever shown.
RECORD = (
    *("format_version", "trained_on", "method", "ablation", "noise", "seed", "success_signal", "signals"),
    *("dataset_id", "dataset_hash", "earlier_datasets", "recipe", "versions"),
    *("env_steps", "success_rate", "mean_return", "eval_episodes"),
)
SHOWN = {
    "trained_on": "Task",
    "noise": "Noise level",
    "method": "Method",
    "seed": "Seed",
    "signals": "Signals that training had",
    "dataset_id": "Demos",
    "dataset_hash": "Their content hash",
    "env_steps": "Environment steps",
    "success_rate": "Success rate",
    "mean_return": "Mean return",
    "eval_episodes": "Evaluation episodes",
    "versions": "Trained with",
}


def publish_model(
    folder: str | Path,
    model_id: str,
    to: str | Path,
    *,
    public: bool = False,
    only: Literal["policy", "reward"] | None = None,
) -> str:
    """Send a folder's policy and reward with a card, and return where they lie. Nothing else in it is sent.

    Args:
        folder: From `gpil train`, `gpil pretrain`, `gpil finetune`, `save_policy` or `save_reward`.
        model_id: The name to publish under, in the form of a dataset's id.
        to: `hf://OWNER`, `gcp://BUCKET`, a folder, or a file ending in `.zip`.
        public: Whether everyone may read it on a remote. A destination that disagrees is refused.
        only: Send just the policy, or just the reward.
    """
    folder, item, remote = Path(folder), model_item(model_id), remote_at(to)
    names = [name for kind, name in FILES.items() if only in (None, kind) and (folder / name).is_file()]
    if not names:
        raise GpilError(f"{folder} holds no trained {only or 'policy or reward'}")
    remote.admit(item, public)
    with tempfile.TemporaryDirectory() as top:
        sent = Path(top, item.folder)
        sent.mkdir(parents=True)
        for name in names:
            shutil.copyfile(folder / name, sent / name)
        if (folder / CONFIG).exists():
            run = (read_json(folder / RESULT) if (folder / RESULT).exists() else {}) | read_json(
                folder / CONFIG
            )
            write_record(sent, without_paths({"trained_on": run.get("task")} | run))
        write_json(sent / MARKER, {"sha256": {path.name: digest(path) for path in sorted(sent.iterdir())}})
        (sent.parent / "README.md").write_text(card(model_id, sent), encoding="utf-8")
        return remote.send(Path(top), item, public)


def pull_model(model_id: str, source: str | Path, out: str | Path) -> Path:
    """Fetch what `publish_model` sent, as a folder that `load_policy` and `load_reward` open.

    It is kept only if every file is whole. Neither fetching nor loading runs code that it holds or names.

    Args:
        model_id: Its id at the source.
        source: As `to` in `publish_model`.
        out: A new folder.
    """
    out, item, remote = Path(out), model_item(model_id), remote_at(source)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise GpilError(f"{out} is not an empty folder; choose a new --out")
    with scratch(out.parent) as top:
        remote.fetch(item, top)
        fetched, kept = top / item.folder, top / ".kept"
        if not (fetched / MARKER).is_file():
            raise GpilError(f"there is no model {model_id} at {source}")
        kept.mkdir()
        with reading(f"the model {model_id}"):
            digests = read_json(fetched / MARKER)["sha256"]
            if digests.keys() - {*FILES.values(), CONFIG} or not digests.keys() & FILES.values():
                raise GpilError(f"{model_id} lists other files than a model has")
            for name, expected in digests.items():
                if not (fetched / name).is_file() or digest(fetched / name) != expected:
                    raise GpilError(f"{model_id} is damaged: its {name} is not the one that was published")
                (fetched / name).rename(kept / name)
            if (kept / CONFIG).exists():
                write_record(kept, read_json(kept / CONFIG))
            (kept / "README.md").write_text(card(model_id, kept), encoding="utf-8")
        if not out.exists():
            return kept.rename(out)
        for file in kept.iterdir():  # the folder may be the working one, which must not be replaced
            shutil.move(file, out)
        return out


def model_item(model_id: str) -> Item:
    if len(model_id) > 200 or not ID_PATTERN.fullmatch(model_id):
        raise GpilError(
            f"invalid model id {model_id[:200]!r}: use a form like my-lab/pick-v0, "
            "with letters, digits, - and _, and a version at the end"
        )
    return Item(model_id, "model")


def write_record(folder: Path, run: dict[str, Any]) -> None:
    write_json(folder / CONFIG, {key: run[key] for key in RECORD if key in run})


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def card(model_id: str, folder: Path) -> str:
    """As Markdown. Writing it reads each model's file, and so finds a damaged one."""
    facts, calls = {}, []
    if (folder / REWARD_FILE).exists():
        description = load_tensors(folder / REWARD_FILE)[1]
        facts["Observations"] = str(PROFILE.validate_python(description["profile"]).layout)
        facts["Reward"] = description.get("reward", "proximity")
        calls.append('rewards = gpil_models.load_reward("model").reward(obs, next_obs)')
    if (folder / POLICY_FILE).exists():
        spec = SPEC.validate_python(load_tensors(folder / POLICY_FILE)[1])
        facts |= {"Observations": str(spec.layout), "Policy's actions": described(spec.actions)}
        calls.append('actions = gpil_rl.load_policy("model")(obs)')
    record = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    for key, title in SHOWN.items():
        if (value := record.get(key)) is not None:
            facts[title] = (
                value if isinstance(value, str) else json.dumps(value).replace('"', "").strip("[]{}")
            )
    return "\n".join(
        [
            f"# {model_id}\n",
            *(f"- {title}: {code(value)}" for title, value in facts.items()),
            f"\nFetch it with `gpil pull {model_id} --from SOURCE --out model`, and then call:\n",
            *("```python", *calls, "```\n"),
        ]
    )


def described(actions: Actions) -> str:
    if actions.parts:
        return ", ".join(map(described, actions.parts))
    return f"Discrete({actions.size})" if actions.discrete else f"Box{actions.shape}"
