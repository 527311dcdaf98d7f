"""Tasks, episodes and Minari datasets. Importing this package registers the `gpil/...` environments."""

from typing import TYPE_CHECKING

from gpil_data import tasks  # noqa: F401
from gpil_data.lazy import lazy_exports

if TYPE_CHECKING:
    from gpil_data.build import build_dataset  # noqa: F401
    from gpil_data.checks import check_dataset, write_clean  # noqa: F401
    from gpil_data.episodes import Demos, Episode  # noqa: F401
    from gpil_data.errors import GpilError  # noqa: F401
    from gpil_data.importers import import_arrays, import_dataset  # noqa: F401
    from gpil_data.loading import load_demos, read_episodes  # noqa: F401
    from gpil_data.publishing import publish_dataset, pull_dataset  # noqa: F401
    from gpil_data.splits import split_dataset  # noqa: F401
    from gpil_data.store import dataset_info, list_datasets, write_dataset  # noqa: F401
    from gpil_data.tasks import TASKS, make_task  # noqa: F401
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        build=["build_dataset"],
        checks=["check_dataset", "write_clean"],
        episodes=["Demos", "Episode"],
        errors=["GpilError"],
        importers=["import_arrays", "import_dataset"],
        loading=["load_demos", "read_episodes"],
        publishing=["publish_dataset", "pull_dataset"],
        splits=["split_dataset"],
        store=["dataset_info", "list_datasets", "write_dataset"],
        tasks=["TASKS", "make_task"],
    )
