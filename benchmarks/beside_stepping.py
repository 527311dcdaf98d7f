"""A whole 50k-step run beside the simulator's bare stepping. Run it on idle cores.

python benchmarks/beside_stepping.py door-open
"""

import subprocess
import sys
import time
from pathlib import Path

from gpil_data.suites.metaworld import MetaWorldEnv

STEPS, EPISODES = 50_000, 30


def stepping(name):
    """The seconds that `STEPS` of the expert's actions take on one core, with no resets."""
    env, seconds = MetaWorldEnv(name), []
    for episode in range(EPISODES):
        obs = env.reset(seed=None if episode else 0)[0]
        for _ in range(100):
            action, began = env.expert(obs), time.perf_counter()
            obs = env.step(action)[0]
            seconds.append(time.perf_counter() - began)
    return STEPS * sum(seconds) / len(seconds)


if __name__ == "__main__":
    bare, began = stepping(sys.argv[1]), time.perf_counter()
    subprocess.run([sys.executable, Path(__file__).with_name("ten_demos.py"), sys.argv[1], "0"], check=True)
    whole = time.perf_counter() - began
    print(f"{whole:.0f} s, against {bare:.0f} s of stepping: {whole / bare:.2f} times")
