"""Tasks, episodes and Minari datasets. Importing this package registers the `gpil/...` environments."""

from gpil_data.build import build_dataset
from gpil_data.episodes import Demos, Episode
from gpil_data.errors import GpilError
from gpil_data.importers import import_arrays, import_dataset
from gpil_data.loading import load_demos, read_episodes
from gpil_data.store import dataset_info, list_datasets, write_dataset
from gpil_data.tasks import TASKS, make_task

__all__ = [
    "TASKS",
    "Demos",
    "Episode",
    "GpilError",
    "build_dataset",
    "dataset_info",
    "import_arrays",
    "import_dataset",
    "list_datasets",
    "load_demos",
    "make_task",
    "read_episodes",
    "write_dataset",
]
