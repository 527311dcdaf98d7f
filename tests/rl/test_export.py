"""An exported file, run by onnxruntime, gives what the Python model gives."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gpil_data import GpilError, read_episodes
from gpil_data.layout import Layout
from gpil_models import ProximityConfig, ProximityEnsemble, load_reward, save_reward
from gpil_models.data.demos import DemoProfile
from gpil_rl import PolicyConfig, export_onnx, load_policy, save_policy
from gpil_rl.algorithms.chunk_policy import ChunkPolicy
from gpil_rl.algorithms.policy import Policy, PolicySpec
from gpil_rl.cli import main
from gpil_rl.config import FlowConfig
from gpil_rl.envs.spaces import Actions

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/fixtures/v4"
FAR = 4e6  # a map coordinate, which float32 holds only to a quarter of a metre
SENSORS = spaces.Dict(
    camera=spaces.Box(0, 255, (20, 24, 3), np.uint8),
    map=spaces.Box(0, 1, (2, 9, 9), np.uint8),
    robot=spaces.Dict(
        gear=spaces.Discrete(3, start=-1), place=spaces.Box(FAR - 1, FAR + 1, (2,), np.float64)
    ),
)


def exported(folder, *options):
    """A function from named inputs to named outputs, which uses only onnxruntime."""
    assert main(["export", str(folder), "--out", "model.onnx", *options]) == 0
    content = Path("model.onnx").read_bytes()
    assert str(ROOT).encode() not in content and b"site-packages" not in content
    session = onnxruntime.InferenceSession(content)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, strict=True)


@pytest.fixture
def states(monkeypatch):
    """The observations in the dataset of a stored run."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(STORED / "datasets"))
    return lambda task: np.concatenate([each.observations for each in read_episodes(f"fixture/{task}-v0")])


def sensor_layout():
    space = batch_space(SENSORS, 50)
    space.seed(0)
    obs = space.sample()
    return Layout.of(SENSORS).with_origins([obs]), obs


def flat(obs, name="obs"):
    arrays = {"camera": obs["camera"], "map": obs["map"]} | {f"robot/{k}": x for k, x in obs["robot"].items()}
    return {f"{name}/{key}": array for key, array in arrays.items()}


@pytest.mark.parametrize("run", ["maze2d", "td3"])
def test_a_trained_policy_gives_its_actions_for_any_batch_size(run, states):
    folder, obs = STORED / "finished" / run, states("maze2d")
    model, policy = exported(folder), load_policy(folder)
    assert policy(obs).std(axis=0).min() > 1e-3
    for batch in (obs[:1], obs, np.tile(obs, (20, 1))):
        close(model(obs=batch)["action"], policy(batch))


def test_a_discrete_policy_draws_its_actions_as_it_was_evaluated(states):
    policy, obs = load_policy(STORED / "finished/navigation").policy, states("navigation")
    policy.networks.layers[-1].weight.data *= 40  # so that some actions are far likelier than others
    save_policy(policy, "run")
    model = exported("run")
    logits = model(obs=obs)["logits"]
    close(logits, policy.actor(torch.from_numpy(policy.spec.layout.pack(obs)), exact=True).detach().numpy())
    draws = np.random.default_rng(0).gumbel(size=logits.shape)
    assert (logits + draws).argmax(axis=1).tolist() == load_policy("run")(obs).tolist()

    chances = torch.from_numpy(logits[0]).softmax(dim=0).numpy()
    actions = model(obs=obs[[0] * 4000])["action"]
    assert np.ptp(chances) > 0.15 and chances.max() < 0.9
    np.testing.assert_allclose(np.bincount(actions, minlength=len(chances)) / 4000, chances, atol=0.05)


def test_dict_observations_with_images_give_nested_actions_within_their_bounds():
    layout, obs = sensor_layout()
    arm, lights = (
        spaces.Box(np.float32([-2, 5]), np.float32([2, 6])),
        spaces.MultiDiscrete([2, 3], start=[1, 0]),
    )
    actions = spaces.Dict(arm=arm, rest=spaces.Tuple([lights, spaces.Box(0, 9, (2, 1), np.int32)]))
    torch.manual_seed(0)
    policy = Policy(PolicySpec(layout, Actions.of(actions), PolicyConfig(hidden=(16,), head_gain=2)))
    policy.encoder.observe(torch.from_numpy(layout.pack(obs)))
    save_policy(policy, "run")
    found, expected = exported("run")(**flat(obs)), load_policy("run")(obs)
    assert list(found) == ["action/arm", "action/rest/0", "action/rest/1"]
    assert 0 < np.isin(expected["arm"], [-2, 2, 5, 6]).mean() < 1
    for array, wanted in zip(found.values(), [expected["arm"], *expected["rest"]], strict=True):
        close(array, wanted)


def test_a_flow_policy_gives_the_chunk_that_it_would_play_out():
    layout, actions = Layout.of(spaces.Box(-1, 1, (3,))), Actions.of(spaces.Box(2, 6, (2,)))
    config, flow = PolicyConfig(hidden=(8,), scaling="whitened"), FlowConfig(chunk=3, executed=2, width=8)
    torch.manual_seed(0)
    policy = ChunkPolicy(PolicySpec(layout, actions, config, flow=flow))
    policy.candidates.fill_(4)
    policy.baseline.normal_(std=0.2)
    save_policy(policy, "run")
    model = exported("run")
    for count in (1, 50):
        obs, policy = np.random.default_rng(1).random((count, 3), np.float32), load_policy("run")
        noise = np.random.default_rng(0).standard_normal((count, 4, 6), np.float32)
        close(model(obs=obs, noise=noise)["action"], np.stack([policy(obs), policy(obs)], axis=1))


def test_a_trained_reward(states):
    folder, obs = STORED / "finished/td3", states("maze2d")
    found, model = exported(folder, "--reward")(obs=obs[:-1], next_obs=obs[1:]), load_reward(folder)
    close(found["reward"], model.reward(obs[:-1], obs[1:]))
    close(found["proximity"], model.proximity(obs[:-1]))
    close(found["uncertainty"], model.uncertainty(obs[:-1]))


def test_a_reward_with_a_users_encoder_and_the_papers_penalty():
    class Own(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(torch.cat([obs["robot"]["place"], obs["camera"].mean((1, 2)) / 255], 1))

    layout, obs = sensor_layout()
    torch.manual_seed(0)
    config = ProximityConfig(hidden=(8,), activation="tanh", form="log-odds", uncertainty=0.5, step_cost=0.1)
    model = ProximityEnsemble(DemoProfile(layout, None, 10, 20), config, Own(5, 4))
    model.members.layers[-1].bias.data += 0.5
    assert "input  obs/robot/place: float64 [B, 2]" in export_onnx(model, "reward.onnx")
    session = onnxruntime.InferenceSession("reward.onnx")
    close(session.run(["reward"], flat(obs) | flat(obs, "next_obs"))[0], model.reward(obs, obs))
    assert model.training


def test_a_model_that_the_file_would_not_match_is_refused():
    class Doubled(ProximityEnsemble):
        def reward(self, obs, next_obs):
            return 1 + 2 * super().reward(obs, next_obs)

    profile = DemoProfile(Layout.of(spaces.Box(-1, 1, (2,))), None, 10, 20)
    with pytest.raises(GpilError, match="its reward differs"):
        export_onnx(Doubled(profile, ProximityConfig(hidden=())), "reward.onnx")
    assert not list(Path().glob("*.onnx"))


def test_mistakes_get_one_line_and_lose_nothing(capsys):
    save_reward(load_reward(STORED / "finished/td3"), "pretrained")
    before = Path("pretrained/reward.safetensors").read_bytes()
    for cause, *args in [
        ("add --reward", "pretrained", "--out", "a.onnx"),
        ("holds no policy", "nowhere", "--out", "a.onnx"),
        ("ending in .onnx", "pretrained", "--reward", "--out", "pretrained/reward.safetensors"),
    ]:
        assert main(["export", *args]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert Path("pretrained/reward.safetensors").read_bytes() == before
