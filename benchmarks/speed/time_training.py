"""Whole training loops beside `imitation`'s."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import table, timed_run

from gpil_rl.presets import resolve
from gpil_rl.runtime import available_cores

HERE = Path(__file__).parent
PEER = HERE / ".venv"
HARDEST = {
    "maze2d": {"coverage": 0.25},
    "ant-reach": {"noise": 0.05},
    "fetch-pick": {"noise": 2.0},
    "hand-rotate": {"noise": 0.5},
}
# As in the peer: full physics, episodes that run to the horizon, and no steps outside PPO's rounds.
ALIKE = ("reduced_physics=false", "cloning.explore_steps=0", "eval_episodes=1")
ROUNDS, PEER_SECONDS = 5, 20  # at least so many rounds, and as many as the peer takes in so long


def peer_rates(task: str) -> dict[str, float]:
    """`imitation` needs an old Gymnasium, so it gets an environment of its own on first use."""
    if not (PEER / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        subprocess.run([PEER / "bin/pip", "install", "-qr", HERE / "peer-requirements.txt"], check=True)
        (PEER / "installed").touch()
    command = [PEER / "bin/python", HERE / "imitation_peer.py", task, str(available_cores())]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(ran.stderr)
    return json.loads(ran.stdout.splitlines()[-1])


def rows() -> Iterator[list[str]]:
    for task, level in HARDEST.items():
        setup, peer = max(peer_rates(task).items(), key=lambda item: item[1])
        ppo = resolve(task, "gaifo-s").ppo
        each = ppo.envs * ppo.rollout_steps
        steps = each * max(ROUNDS, round(PEER_SECONDS * peer / each))
        options = {"method": "gaifo-s", "success_signal": False, "steps": steps, **level}
        alike, overlapped = (
            timed_run(task, set=(*ALIKE, f"ppo.overlap={overlap}"), **options)
            for overlap in ("false", "true")
        )
        plus = timed_run(task, **level)
        whole = plus.result["env_steps"] / plus.result["wall_seconds"]
        rates = [
            f"{rate:,.0f} ({rate / peer:.1f}x)" for rate in (alike.rate, overlapped.rate, plus.rate, whole)
        ]
        yield [task, f"{peer:,.0f} ({setup})", *rates, f"{plus.physics_share:.0%}"]


def main() -> None:
    methods = ["`imitation`", "`gaifo-s`", "with `ppo.overlap`", "`gpil-plus`", "its whole run"]
    table(["Steps per second", *methods, "its share in physics"], rows())
