import pytest


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    """Every test gets an empty dataset root and working folder."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "minari"
