"""Trained models go to folders, archives and a mock Hub, and come back unchanged."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from gpil_models import load_reward, save_reward
from gpil_rl import load_policy, publish_model, pull_model, save_policy
from gpil_rl.cli import main

FINISHED = Path(__file__).parents[1] / "fixtures/v4/finished"
ID = "lab/maze-v0"
MODELS = ("policy.safetensors", "reward.safetensors")


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.fixture(autouse=True)
def run():
    shutil.copytree(FINISHED / "maze2d", "run")


@pytest.fixture
def refused(capsys):
    """Runs a command, which must fail in one line and write nothing. Returns the line."""

    def refused(command):
        before = files(".")
        capsys.readouterr()
        assert main(command.split()) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert files(".") == before
        return line

    return refused


@pytest.mark.parametrize("place", ["stick", "models.zip"])
def test_round_trip_without_a_network(place, refused):
    assert main(["publish", "run", "--id", ID, "--to", place]) == 0
    assert main(["pull", ID, "--from", place, "--out", "back"]) == 0
    assert files("back").keys() == {*MODELS, "config.json", "README.md"}
    assert all(files("back")[name] == files("run")[name] for name in MODELS)
    assert load_policy("back").policy.spec.layout == load_reward("back").profile.layout
    assert "already" in refused(f"publish run --id {ID} --to {place}")
    assert "not an empty folder" in refused(f"pull {ID} --from {place} --out run")
    assert f"which holds {ID}" in refused(f"pull lab/other-v0 --from {place} --out other")
    assert "there is no dataset" in refused(f"data pull {ID} --from {place}")


def test_the_card_tells_how_it_was_trained_and_nothing_private_is_sent():
    Path("run/notes.txt").write_text("secret")
    edit("run/config.json", env_kwargs={"key": "secret"}, archive="/home/secret", task="arm:Arm`\n<b>-v0")
    edit("run/result.json", success_rate=0.75)
    publish_model("run", ID, "stick", only="policy")
    sent = files(f"stick/{ID}")
    assert sent.keys() == {"README.md", "model/config.json", "model/metadata.json", f"model/{MODELS[0]}"}
    assert b"secret" not in b"".join(sent.values())
    assert {
        "- Task: `` arm:Arm` <b>-v0 ``",
        "- Success rate: `0.75`",
        "- Signals that training had: `states`",
        "- Demos: `fixture/maze2d-v0`",
        "- Policy's actions: `Box(2,)`",
    } <= set(sent["README.md"].decode().splitlines())


def test_a_reward_from_a_script_is_pulled_into_the_working_folder(monkeypatch):
    save_reward(load_reward("run"), "alone")
    publish_model("alone", ID, archive := Path("a.zip").absolute())
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert load_reward(pull_model(ID, archive, ".")).config == load_reward("../run").config


def test_a_pulled_policy_and_a_scripts_are_evaluated_on_a_task_that_is_given(refused):
    publish_model("run", ID, "stick")
    pull_model(ID, "stick", "pulled")
    save_policy(load_policy("run").policy, "saved")
    options = ["--task", "maze2d", "--episodes", "3", "--seed", "1", "--no-video"]
    for name in ("run", "pulled", "saved"):
        assert main(["eval", name, *options, "--max-episode-steps", "30", "--out", f"{name}-eval"]) == 0
    assert files("run-eval")["episodes.csv"] == files("pulled-eval")["episodes.csv"]
    assert files("run-eval")["episodes.csv"] == files("saved-eval")["episodes.csv"]
    assert "give one with --task" in refused("eval pulled")


def test_a_pulled_model_names_no_code_to_run(refused):
    Path("snare.py").write_text("raise SystemError")
    sent = Path(publish_model("run", ID, "stick"), "model")
    edit(sent / "config.json", task="snare:Snare-v0", env_kwargs={"file": "snare.py"})
    digests = json.loads((sent / "metadata.json").read_text())["sha256"]
    digests["config.json"] = hashlib.sha256((sent / "config.json").read_bytes()).hexdigest()
    edit(sent / "metadata.json", sha256=digests)
    (sent / "checkpoint.pt").write_text("snare")
    pull_model(ID, "stick", "back")
    assert b"snare" not in b"".join(files("back").values()) and "snare" not in sys.modules
    edit(sent / "metadata.json", sha256=digests | {"../../snare.py": ""})
    assert "lists other files" in refused(f"pull {ID} --from stick --out other")


def test_damage_and_mistakes_get_one_line(refused):
    weights = Path(publish_model("run", ID, "stick"), "model", MODELS[0])
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    assert "is damaged" in refused(f"pull {ID} --from stick --out back")
    assert "no trained policy or reward" in refused(f"publish stick --id {ID} --to a.zip")
    assert "invalid model id" in refused("publish run --id ../up-v0 --to a.zip")
    Path("run", MODELS[1]).write_text("cut")
    assert "is damaged" in refused(f"publish run --id {ID} --to a.zip")


def test_the_hub_gets_a_private_model_repository_unless_told(hub, refused):
    assert main(["publish", "run", "--id", ID, "--to", "hf://me"]) == 0
    assert list(hub) == ["models/me/lab"] and hub["models/me/lab"]["private"]
    assert "already holds" in refused(f"publish run --id {ID} --to hf://me")
    assert "is private" in refused("publish run --id lab/maze-v1 --to hf://me --public")
    assert files(pull_model(ID, "hf://me", "back"))[MODELS[0]] == files("run")[MODELS[0]]

    assert main(["publish", "run", "--id", "open/maze-v0", "--to", "hf://me", "--public"]) == 0
    assert not hub["models/me/open"]["private"]
    assert "is public" in refused("publish run --id open/maze-v1 --to hf://me")
