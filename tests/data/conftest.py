import json

import numpy as np
import pytest

from gpil_data import import_arrays, list_datasets
from gpil_rl.cli import main


@pytest.fixture
def run(capsys):
    """Runs `gpil data ...`, which must succeed, and returns what it printed."""

    def run(*args):
        status = main(["data", *map(str, args)])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def refused(capsys, minari_root):
    """Runs `gpil data ...`, which must fail in one line and change no dataset. Returns the line."""

    def contents():
        return {path: path.read_bytes() for path in minari_root.rglob("*") if path.is_file()}

    def refused(*args):
        before = contents(), list_datasets()
        assert main(["data", *map(str, args)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert (contents(), list_datasets()) == before
        return line

    return refused


@pytest.fixture
def walks():
    """The observations of the dataset lab/walks-v0: 40 straight walks in the unit square."""
    rng = np.random.default_rng(0)
    episodes = [np.linspace(*rng.random((2, 2)), 4 + index % 5) for index in range(40)]
    import_arrays("lab/walks-v0", episodes, [np.diff(episode, axis=0) for episode in episodes])
    return episodes


@pytest.fixture
def edit_metadata(minari_root):
    def edit(dataset_id, *removed, **changes):
        path = minari_root / dataset_id / "data/metadata.json"
        kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in removed}
        path.write_text(json.dumps(kept | changes))

    return edit
