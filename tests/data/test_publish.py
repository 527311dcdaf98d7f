import json
import sys
import zipfile
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest

from gpil_data import dataset_info, import_arrays, read_episodes, split_dataset

ID, TRAIN = "lab/walks-v0", "lab/walks-train-v0"
FILES = {f"{ID}/README.md", f"{ID}/data/main_data.hdf5", f"{ID}/data/metadata.json"}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def contents(dataset_id):
    return [
        (episode.observations.tolist(), episode.actions.tolist()) for episode in read_episodes(dataset_id)
    ]


@pytest.mark.parametrize("place", ["stick", "out/walks.ZIP"])
def test_round_trip_without_a_network(run, refused, walks, place, monkeypatch, tmp_path):
    expected = contents(ID)
    run("publish", ID, "--to", place)
    assert "already" in refused("publish", ID, "--to", place)
    assert "already exists" in refused("pull", ID, "--from", place)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "elsewhere"))
    assert f"which holds {ID}" in refused("pull", "lab/other-v0", "--from", place)
    run("pull", ID, "--from", place)
    run("pull", ID, "--from", place, "--new-id", "mine/walks-v3")
    assert contents(ID) == contents("mine/walks-v3") == expected
    assert minari.load_dataset("mine/walks-v3").id == "mine/walks-v3"


def test_only_the_episodes_of_the_dataset_are_sent(run, walks, minari_root, edit_metadata):
    secret = np.float64([123.456, 654.321])
    (minari_root / ID / "notes.txt").write_text("private")
    (minari_root / ID / "data/backup.hdf5").write_text("private")
    with h5py.File(minari_root / ID / "data/main_data.hdf5", "a") as file:
        file["episode_40/observations"] = secret
    edit_metadata(ID, combined_datasets=["lab/parent-v0"])
    run("publish", ID, "--to", "a.zip")
    with zipfile.ZipFile("a.zip") as archive:
        assert set(archive.namelist()) == {*FILES, "lab/namespace_metadata.json"}
        assert secret.tobytes() not in archive.read(f"{ID}/data/main_data.hdf5")
        assert b"parent" not in archive.read(f"{ID}/data/metadata.json")
        assert dataset_info(ID).details["content_hash"] in archive.read(f"{ID}/README.md").decode()


def test_the_card_shows_text_as_text_and_no_local_path(run, tmp_path):
    import_arrays(ID, [np.eye(2)], description="a `b`\n<script>")
    assert "- Description: `` a `b` <script> ``" in run("show", ID)
    (tmp_path / "a.csv").write_text("episode,x\n0,1\n0,2\n")
    run("import", tmp_path / "a.csv", "--id", TRAIN)
    run("publish", TRAIN, "--to", "out")
    assert not any(tmp_path.name.encode() in file.read_bytes() for file in Path("out").rglob("*.*"))


def test_local_paths_in_the_metadata_stay_behind(run, walks, minari_root, edit_metadata):
    paths = ["/home/secret one/arm.xml", "C:\\secret\\arm.xml", "~/secret", "../secret", "secret/arm.xml"]
    spec = {"id": "lab/Arm-v0", "entry_point": "arm.envs:Arm", "kwargs": {"files": paths, "unit": "m/s"}}
    link = "https://example.org/lab/arm"
    edit_metadata(ID, env_spec=json.dumps(spec), requirements=["arm @ file:///secret"], code_permalink=link)
    with h5py.File(minari_root / ID / "data/main_data.hdf5", "a") as file:
        file["episode_3"].attrs["options/scene"] = paths[0]
        file["episode_4"].attrs["options/scenes"] = paths
    run("publish", ID, "--to", "out")
    assert not any(b"secret" in file.read_bytes() for file in Path("out").rglob("*.*"))
    sent = json.loads(Path("out", ID, "data/metadata.json").read_text())
    assert json.loads(sent["env_spec"]) == spec | {"kwargs": {"files": ["<local path>"] * 5, "unit": "m/s"}}
    assert sent["code_permalink"] == link


def test_damaged_sources_leave_no_dataset(run, refused, walks):
    run("publish", ID, "--to", "stick")
    run("publish", ID, "--to", "a.zip")
    with h5py.File(f"stick/{ID}/data/main_data.hdf5", "a") as file:
        file["episode_7/observations"][0, 0] = 9
    Path("a.zip").write_bytes(Path("a.zip").read_bytes()[:-200])
    assert "content hash" in refused("pull", ID, "--from", "stick", "--new-id", TRAIN)
    assert "truncated" in refused("pull", ID, "--from", "a.zip", "--new-id", TRAIN)


@pytest.mark.parametrize("place", ["", "s3://bucket", "hf://", "hf://owner/repository", "walks.tar.gz"])
def test_a_destination_must_be_named_in_full(refused, walks, place):
    assert "name hf://OWNER" in refused("publish", ID, "--to", place)


def test_the_hub_gets_a_private_repository_with_one_side_of_a_split(run, refused, walks, hub, monkeypatch):
    split = split_dataset(ID, start=[0], noise=2)
    run("publish", TRAIN, "--to", "hf://me")
    assert list(hub) == ["me/lab"] and hub["me/lab"]["private"]
    sent = hub["me/lab"]["files"]
    assert {f"lab/{name}".replace("-train", "") for name in sent} == {*FILES, "lab/namespace_metadata.json"}
    for side, present in (split.train, True), (split.holdout, False):
        for episode in read_episodes(side.id):
            assert (episode.observations[0].tobytes() in b"".join(sent.values())) == present
    assert "already holds" in refused("publish", TRAIN, "--to", "hf://me")
    assert "is private" in refused("publish", ID, "--to", "hf://me", "--public")
    run("pull", TRAIN, "--from", "hf://me", "--new-id", "lab/back-v0")
    assert contents("lab/back-v0") == contents(TRAIN)
    assert "there is no dataset" in refused("pull", "lab/other-v0", "--from", "hf://me")
    monkeypatch.setenv("HF_TOKEN", "hf_of_another")
    assert "HF_TOKEN" in refused("pull", TRAIN, "--from", "hf://me", "--new-id", "lab/b-v0")
    assert "HF_TOKEN" in refused("publish", ID, "--to", "hf://me")


def test_public_only_when_told_and_stock_minari_downloads_it(run, refused, walks, hub, monkeypatch, tmp_path):
    import_arrays(deep := "lab/sub/more-v1", walks[:2])
    run("publish", ID, "--to", "hf://me", "--public")
    before = dict(hub["me/lab"]["files"])
    assert "is public" in refused("publish", deep, "--to", "hf://me")
    assert hub["me/lab"] == {"private": False, "files": before}
    run("publish", deep, "--to", "hf://me", "--public")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("MINARI_REMOTE", "hf://me")
    assert set(minari.list_remote_datasets()) == {ID, deep}
    np.testing.assert_array_equal(minari.load_dataset(deep, download=True)[1].observations, walks[1])


def test_an_id_without_a_namespace_is_a_repository(run, walks, hub):
    import_arrays("solo-v0", walks[:2])
    run("publish", "solo-v0", "--to", "hf://me")
    assert set(hub["me/solo-v0"]["files"]) == {"README.md", "data/main_data.hdf5", "data/metadata.json"}
    assert "2 episodes" in run("pull", "solo-v0", "--from", "hf://me", "--new-id", "solo-v1")


def test_missing_clients_give_the_install_command(refused, walks, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    assert "pip install huggingface_hub" in refused("publish", ID, "--to", "hf://me")
    assert "pip install google-cloud-storage" in refused("publish", ID, "--to", "gcp://mine")
