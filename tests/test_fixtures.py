"""What earlier versions stored still opens. `tests/fixtures/generate.py` makes a version's folder."""

import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
from films import clip

from gpil_data import dataset_info, load_demos
from gpil_data.loading import read_episodes
from gpil_data.store import data_folder
from gpil_data.stored import verify
from gpil_models import load_reward
from gpil_models.data.archive import RolloutArchive
from gpil_rl import load_policy
from gpil_rl.cli import main
from gpil_rl.presets import RECIPE
from gpil_rl.report.csv_files import read_kept
from gpil_rl.report.records import find_runs
from gpil_rl.runs import folder as runs
from gpil_rl.runs.metrics import read_metrics
from gpil_rl.workflows.evaluate import evaluate_run

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=sorted({"v1", "v2", "v3", "v4", "v5", *(path.name for path in FIXTURES.glob("v*"))}))
def recorded(request, tmp_path, monkeypatch):
    """Copies a version's files into the working folder, and returns what that version got from them."""
    shutil.copytree(FIXTURES / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return json.loads(Path("recorded.json").read_text())


def test_datasets_keep_their_content(recorded):
    for outputs in recorded["outputs"].values():
        info = dataset_info(outputs["dataset"])
        verify(data_folder(info.id), info)
        assert load_demos(info.id).lengths.sum() == minari.load_dataset(info.id).total_steps == info.steps


def test_rewards_and_policies_give_the_same_outputs(recorded):
    for run, outputs in recorded["outputs"].items():
        obs = next(read_episodes(outputs["dataset"])).observations[: len(outputs["actions"])]
        reward = load_reward(Path("finished", run))
        found = {
            "proximity": reward.proximity(obs),
            "uncertainty": reward.uncertainty(obs),
            "reward": reward.reward(obs[:-1], obs[1:]),
            "actions": load_policy(Path("finished", run))(obs),
        }
        for name, values in found.items():
            np.testing.assert_allclose(values, outputs[name], atol=1e-5, err_msg=f"{name} of {run}")


@pytest.mark.parametrize("version", sorted({"v5", *(path.parent.name for path in FIXTURES.glob("*/frames"))}))
def test_models_that_read_frames_give_the_same_outputs(version, monkeypatch):
    monkeypatch.setattr("gpil_models.nets.precision.HAS_BFLOAT16", False)
    shutil.copytree(FIXTURES / version / "frames", "frames")
    found = {"proximity": load_reward("frames").proximity(clip(9)), "actions": load_policy("frames")(clip(9))}
    for name, values in json.loads(Path("frames/recorded.json").read_text()).items():
        assert np.ptp(values, axis=0).max() > 0.1
        np.testing.assert_allclose(found[name], values, atol=0.01, err_msg=name)


def test_finished_runs_evaluate_and_report_as_they_did(recorded):
    kept = {run.name: run for run in read_kept(Path("report/runs.csv"))}
    found = list(find_runs(Path("finished")))
    assert len(found) == len(kept) == len(recorded["outputs"])
    for run in found:
        assert (run.score, run.curve) == (kept[run.name].score, kept[run.name].curve)
        assert evaluate_run(run.folder, threads=1)["mean_return"] == run.mean_return


def test_a_paused_run_goes_on_from_its_checkpoint(recorded):
    folder = Path("paused")
    before = read_metrics(folder)
    assert main(recorded["resume"]) == 0
    after = read_metrics(folder)
    assert after[: len(before)] == before and len(before) < len(after) < 2 * len(before)
    steps = runs.read_json(folder / runs.CONFIG)["recipe"]["steps"]
    assert runs.read_json(folder / runs.RESULT)["env_steps"] == after[-1]["env_steps"] == steps


@pytest.mark.parametrize("folder", ["v4/archived", "v5/archived"], ids=["format 1", "format 2"])
def test_an_archive_gives_every_step(folder):
    rollout = RolloutArchive(FIXTURES / folder, load_reward(FIXTURES / folder).profile.layout).collect()
    assert rollout.valid.sum() == 120 and (rollout.next_obs != rollout.obs).any()
    assert np.array_equal(rollout.obs[1:5], rollout.next_obs[:4])


def test_a_version_1_run_does_not_take_up_the_settings_that_came_later():
    recipe = RECIPE.validate_python(runs.stored_recipe(runs.read_json(FIXTURES / "v1/paused" / runs.CONFIG)))
    later = recipe.policy.mixed_precision, recipe.ppo.overlap, recipe.cloning.sparsity
    assert not any((*later, recipe.off_policy.absorbing, recipe.cloning.linear))
    assert recipe.policy.hidden == (8,)


def test_a_version_2_run_keeps_its_own_settings_and_its_inverse_model():
    recipe = RECIPE.validate_python(runs.stored_recipe(runs.read_json(FIXTURES / "v2/paused" / runs.CONFIG)))
    assert recipe.ppo.overlap and recipe.cloning.sparsity and not recipe.cloning.linear
