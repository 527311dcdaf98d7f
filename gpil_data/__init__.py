"""Tasks, episodes and Minari datasets. Importing this package registers the `gpil/...` environments."""

from gpil_data.build import build_dataset
from gpil_data.checks import check_dataset, write_clean
from gpil_data.episodes import Demos, Episode
from gpil_data.errors import GpilError
from gpil_data.importers import import_arrays, import_dataset
from gpil_data.loading import load_demos, read_episodes
from gpil_data.publishing import publish_dataset, pull_dataset
from gpil_data.splits import split_dataset
from gpil_data.store import dataset_info, list_datasets, write_dataset
from gpil_data.tasks import TASKS, make_task

__all__ = [
    "TASKS",
    "Demos",
    "Episode",
    "GpilError",
    "build_dataset",
    "check_dataset",
    "dataset_info",
    "import_arrays",
    "import_dataset",
    "list_datasets",
    "load_demos",
    "make_task",
    "publish_dataset",
    "pull_dataset",
    "read_episodes",
    "split_dataset",
    "write_clean",
    "write_dataset",
]
