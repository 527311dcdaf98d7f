"""A batch of MuJoCo simulations, with instability checks and rendering."""

import copy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import mujoco
import numpy as np

from gpil_data.errors import GpilError

try:
    from mujoco.batch import Batch
except ModuleNotFoundError:
    # Other simulators hold MuJoCo back. The tasks' classes still load there, and `read_model` refuses.
    Batch = object

UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


def read_model(package: str, path: str) -> mujoco.MjSpec:
    """A model file of an installed package, found without importing that package."""
    if Batch is object:
        # Upgrading in place from MuJoCo 3 to 4 deletes files that the new version has just written.
        raise GpilError(
            f"this task needs MuJoCo 3.17 or later, not {mujoco.__version__}: run `pip uninstall -y mujoco "
            "&& pip install mujoco`, in an environment of its own if another simulator needs the old version"
        )
    found = find_spec(package)
    assert found is not None and found.origin is not None
    return mujoco.MjSpec.from_file(str(Path(found.origin).parent / path))


class Physics(Batch):  # type: ignore[misc]
    """`view` is the camera: the point it looks at, its distance, azimuth and elevation."""

    def __init__(
        self, model: mujoco.MjModel, count: int, threads: int, view: tuple[list[float], float, float, float]
    ) -> None:
        super().__init__(model, count, min(threads, count) if count > 1 else 1)
        self.camera = mujoco.MjvCamera()
        self.camera.lookat, self.camera.distance, self.camera.azimuth, self.camera.elevation = view
        self.renderer: mujoco.Renderer | None = None

    def advance(self, substeps: int, ids: np.ndarray | None = None) -> None:
        self.step(ids, substeps)
        # MuJoCo restarts a diverged simulation from its default pose, which would pass for a real step.
        if self.warning[:, UNSTABLE, 1].any():
            raise GpilError("the simulation became unstable: a position, velocity or acceleration diverged")

    def restart(self, ids: np.ndarray) -> None:
        """Forget everything about these simulations, so that no episode depends on the one before it."""
        self.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)

    def draw(
        self, index: int, size: int, dress: Callable[[mujoco.MjModel, mujoco.MjData], None]
    ) -> np.ndarray:
        """Render one simulation after `dress` has placed its goal in a copy of the model and data."""
        if self.renderer is None or self.renderer.width != size:
            self.close()
            model = copy.copy(self.model)
            model.vis.global_.offwidth = model.vis.global_.offheight = size
            model.light_castshadow[:] = model.mat_reflectance[:] = model.vis.quality.offsamples = 0
            try:
                self.renderer = mujoco.Renderer(model, size, size)
            except Exception as error:
                raise GpilError(
                    f"rendering failed ({error}); without a display, set MUJOCO_GL to egl or osmesa"
                ) from error
        data = self.get_data(index)
        dress(self.renderer.model, data)
        mujoco.mj_forward(self.renderer.model, data)
        self.renderer.update_scene(data, self.camera)
        return self.renderer.render()

    def close(self) -> None:
        if self.renderer is not None:
            self.renderer.close()
            self.renderer = None


def place_site(name: str, position: np.ndarray) -> Callable[[mujoco.MjModel, mujoco.MjData], None]:
    """A `dress` function that moves a site of a fixed body to a position in the world."""

    def dress(model: mujoco.MjModel, data: mujoco.MjData) -> None:
        site = model.site(name)
        site.pos = position - model.body_pos[site.bodyid[0]]
        model.site_sameframe[site.id] = 0  # or else a site compiled at its body's origin stays there

    return dress
