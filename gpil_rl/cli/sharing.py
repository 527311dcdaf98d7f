"""The commands that take a trained policy or reward elsewhere."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import tyro

from gpil_data.errors import GpilError
from gpil_rl.runtime import load_lightning


def export(
    folder: Path, /, out: Annotated[Path, tyro.conf.arg(metavar="FILE.onnx")], reward: bool = False
) -> None:
    """Write a policy or a reward as an ONNX file, which runs without this toolkit.

    Args:
        folder: A folder from `gpil train`, `gpil pretrain`, `gpil finetune` or `gpil pull`.
        out: The file to write.
        reward: Write the reward in place of the policy.
    """
    load_lightning()
    from gpil_models.rewards.saving import REWARD_FILE, load_reward
    from gpil_rl.algorithms.policy import POLICY_FILE, load_policy
    from gpil_rl.workflows.export import export_onnx

    if not reward and (folder / REWARD_FILE).exists() and not (folder / POLICY_FILE).exists():
        raise GpilError(f"{folder} holds a reward but no policy; add --reward to export that")
    print(*export_onnx(load_reward(folder) if reward else load_policy(folder), out), f"Wrote {out}", sep="\n")


def publish(
    folder: Path, /, id: str, to: str, public: bool = False, only: Literal["policy", "reward"] | None = None
) -> None:
    """Send a trained policy and reward, with a card, to a remote, a folder or an archive.

    Args:
        folder: A folder from `gpil train`, `gpil pretrain` or `gpil finetune`.
        id: The name to publish under, such as my-lab/pick-v0.
        to: hf://OWNER, gcp://BUCKET, a folder, or a file ending in .zip.
        public: Let everyone read it on the remote.
        only: Send just one of the two.
    """
    load_lightning()
    from gpil_rl.workflows.publish import publish_model

    print(f"Published {folder} to {publish_model(folder, id, to, public=public, only=only)}")


def pull(id: str, /, source: Annotated[str, tyro.conf.arg(name="from")], out: Path) -> None:
    """Fetch a published policy or reward, and keep it if it is whole.

    Args:
        id: Its id at the source.
        source: hf://OWNER, gcp://BUCKET, a folder, or a file ending in .zip.
        out: A new folder for it.
    """
    load_lightning()
    from gpil_rl.workflows.publish import pull_model

    print(f"Wrote {pull_model(id, source, out)}")


COMMANDS: dict[str, Callable[..., None]] = {"export": export, "publish": publish, "pull": pull}
