"""Make the stock gymnasium-robotics environments work on current MuJoCo."""

from contextlib import redirect_stderr
from io import StringIO
from types import SimpleNamespace

import gymnasium as gym


def register_robotics() -> None:
    """Register the stock environments, with a fix for version 1.4.2.

    Its joint helpers test `numpy_integer in (enum, enum)`, which is false from MuJoCo 3.12 on.
    They get a view of the `mujoco` module in which joint types are plain integers.
    """
    with redirect_stderr(StringIO()):  # on import it prints a notice about its Adroit tasks' rewards
        import gymnasium_robotics
    import mujoco
    from gymnasium_robotics.utils import mujoco_utils

    joint_types = SimpleNamespace(**{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    mujoco_utils.mujoco = SimpleNamespace(**{**vars(mujoco), "mjtJoint": joint_types})
    gym.register_envs(gymnasium_robotics)
