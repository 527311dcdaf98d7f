import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from own_envs import BOX, MODES, SPACES, observe, register, walks

from gpil_data import GpilError, make_task
from gpil_data.layout import Layout
from gpil_rl.envs.make import make_env
from gpil_rl.envs.simulator import Simulator

EVERY_FORM = pytest.mark.parametrize("mode", [None, *MODES])  # None is a single environment


def simulate(mode, signal, steps=18, **options):
    """One environment walks on and the other stays at its start."""
    layout = Layout.of(SPACES[options.get("kind", "box")])
    simulator = Simulator(make_env(register(mode, **options), 2), layout, 0, signal)
    return simulator, simulator.collect(lambda rows: np.array([1, 0]), steps)


def walked(rollout, name):
    return getattr(rollout, name)[rollout.valid[:, 0], 0]


@EVERY_FORM
@pytest.mark.parametrize("kind", SPACES)
def test_no_transition_spans_a_reset_and_no_step_is_lost(mode, kind):
    simulator, rollout = simulate(mode, False, kind=kind)
    count = 15 if mode is AutoresetMode.NEXT_STEP else 18
    places, pack = np.arange(count) % 5, simulator.layout.pack
    assert np.array_equal(walked(rollout, "obs"), pack(observe(kind, places)))
    assert np.array_equal(walked(rollout, "next_obs"), pack(observe(kind, places + 1)))
    assert np.array_equal(walked(rollout, "truncated"), places == 4)
    assert not rollout.terminated.any() and rollout.success is None
    assert simulator.summary() == {"env_steps": 2 * count, "return": -5, "length": 5, "success": 0.5}


@EVERY_FORM
@pytest.mark.parametrize("flag", ["is_success", "success"])
def test_with_the_signal_success_ends_the_episode(mode, flag):
    simulator, rollout = simulate(mode, True, flag=flag)
    assert walked(rollout, "next_obs")[:9, 0].tolist() == [1, 2, 3] * 3
    assert walked(rollout, "terminated")[:9].tolist() == [False, False, True] * 3
    assert np.array_equal(walked(rollout, "success"), walked(rollout, "terminated"))
    assert not rollout.terminated[:, 1].any()
    assert {tuple(row) for row in simulator.monitor.episodes} == {(0, 1, -3, 3), (1, 0, -5, 5)}
    # Steps that an environment plays on after its success are paid for, though nothing learns from them.
    assert simulator.steps == (30 if mode is AutoresetMode.NEXT_STEP else 36)
    before, _ = rollout.before_and_after(lambda rows: rows[:, 0])
    assert np.array_equal(before[rollout.valid], rollout.obs[rollout.valid][:, 0])


@EVERY_FORM
def test_without_the_signal_an_ending_on_success_is_refused(mode):
    with pytest.raises(GpilError, match="ends its episodes on success"):
        simulate(mode, False, ends_at=3)
    assert simulate(mode, None, ends_at=3)[0].summary()["success"] > 0.5  # evaluation has no learner


def test_a_built_in_task_that_ends_on_success_is_refused_too():
    env = make_task("navigation", 4)
    simulator = Simulator(env, Layout.of(env.single_observation_space), 0, reveal_success=False)
    with pytest.raises(GpilError, match="ends its episodes on success"):
        simulator.collect(env.expert(None), 60)


@EVERY_FORM
def test_a_termination_with_no_flag_is_no_success_and_reaches_the_learner_as_a_timeout(mode):
    simulator, rollout = simulate(mode, False, ends_at=3, flag=None)
    assert "success" not in simulator.summary()
    assert walked(rollout, "truncated")[:6].tolist() == [False, False, True] * 2
    assert not rollout.terminated.any()


@pytest.mark.parametrize("signal", [True, False])
def test_a_termination_that_the_flag_calls_a_failure_stays_one(signal):
    simulator, rollout = simulate(None, signal, ends_at=2)
    assert walked(rollout, "terminated")[:4].tolist() == [False, True] * 2
    assert simulator.summary()["success"] == 0


@EVERY_FORM
def test_the_flag_of_a_reset_is_credited_to_no_episode(mode):
    simulator, _ = simulate(mode, None, ends_at=2, quirk="flags its resets")
    assert simulator.summary()["success"] == 0


def test_an_environment_that_reuses_its_array_keeps_its_final_observation():
    _, rollout = simulate(None, False, steps=6, quirk="reuses its buffer")
    assert walked(rollout, "next_obs")[:, 0].tolist() == [1, 2, 3, 4, 5, 1]


@pytest.mark.parametrize(
    ("quirk", "message"),
    [("raises", r"raised RuntimeError in own_envs.py, line \d+: the motor stalled"), ("nan", "holds NaN")],
)
def test_a_failing_environment_is_named_as_the_cause(quirk, message):
    with pytest.raises(GpilError, match=message):
        simulate(None, False, quirk=quirk)


@pytest.mark.parametrize(("real", "claimed"), [("SameStep", "NextStep"), ("NextStep", "SameStep")])
def test_a_wrongly_declared_autoreset_mode_is_refused(real, claimed):
    env = walks(2, real)
    env.metadata["autoreset_mode"] = AutoresetMode(claimed)
    with pytest.raises(GpilError, match="autoreset_mode"):
        Simulator(env, Layout.of(BOX), 0).collect(lambda rows: np.array([1, 0]), 6)
