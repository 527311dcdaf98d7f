import gc
import sys

import pytest


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every object of torch and Lightning


@pytest.fixture(autouse=True)
def no_curve(request, monkeypatch):
    """Drawing curve.png takes longer than a tiny run, so only tests with the `curve` mark do it."""
    if not request.node.get_closest_marker("curve"):
        monkeypatch.setattr("gpil_rl.workflows.train.draw_curve", lambda *args: None)


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    """Every test gets an empty dataset root and working folder."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "minari"


@pytest.fixture
def point(monkeypatch):
    """Adds the toy task to the built-in ones, and returns its name."""
    import toy

    from gpil_data import TASKS

    monkeypatch.setitem(sys.modules, "gpil_data.tasks.toy", toy)
    monkeypatch.setitem(TASKS, "point", ("toy", "Point", 20))
    return "point"


@pytest.fixture
def hub(tmp_path):
    """The repositories of a mock Hub on loopback, which the real client is pointed at."""
    from hub import mock_hub

    with mock_hub(tmp_path / "hf") as repositories:
        yield repositories
