"""A run that is stopped and resumed ends exactly as one that was left alone."""

import os
import signal
from pathlib import Path
from threading import current_thread

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import after_rounds, command, ctrl_c, outcome, run_until_killed

from gpil_data import TASKS, build_dataset
from gpil_rl.algorithms import off_policy
from gpil_rl.algorithms.collector import Collector
from gpil_rl.cli import main
from gpil_rl.runs import folder as runs
from gpil_rl.runs.checkpoint import load_checkpoint
from gpil_rl.runs.metrics import read_metrics
from gpil_rl.sweeps.local import worker_context


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(off_policy, "REPORT_EVERY", 60)


@pytest.fixture
def demos(point):
    return build_dataset(point, episodes=10).id


@pytest.mark.parametrize(
    ("task", "method"),
    [
        *((task, "gpil-plus") for task in TASKS),
        *(("point", method) for method in ("gpil", "bc", "bco", "gail", "gaifo", "sqil", "goal-gail")),
        ("navigation", "sqil"),
    ],
)
def test_ctrl_c_and_resume_change_nothing(point, task, method, monkeypatch, capsys):
    dataset = build_dataset(task, episodes=3).id
    monkeypatch.setitem(TASKS, task, (*TASKS[task][:2], 13))  # so that a round ends in mid-episode
    assert main(command(task, dataset, "whole", "--method", method, steps=300)) == 0
    args = command(task, dataset, "parts", "--method", method, "--resume", steps=300)
    with after_rounds(3, ctrl_c):
        assert main(args) == 130
    assert "repeat the command with --out parts --resume" in capsys.readouterr().err
    assert 3 == len(read_metrics(Path("parts"))) < len(read_metrics(Path("whole")))
    assert main(args) == 0
    assert outcome("parts") == outcome("whole")


def test_a_resumed_run_keeps_its_goal_test(point, demos, monkeypatch):
    assert main(command(point, demos, "whole")) == 0
    assert runs.read_json(Path("whole", runs.CONFIG))["goal_rule"]
    with after_rounds(2, ctrl_c):
        assert main(command(point, demos, "parts", "--resume")) == 130
    monkeypatch.setattr("gpil_models.data.demos.infer_goal", lambda *_: None)
    assert main(command(point, demos, "parts", "--resume")) == 0
    assert outcome("parts") == outcome("whole")


def test_sigkill_and_resume_change_nothing():
    dataset = build_dataset("navigation", episodes=3).id
    assert main(command("navigation", dataset, "whole")) == 0
    args = command("navigation", dataset, "parts", "--resume", "--checkpoint-seconds", "0")
    saved = []
    # While it sets up, just before its first save, and twice further on.
    for rounds, calls in [(0, 50_000), (1, 0), (2, 9000), (1, 60_000)]:
        process = worker_context().Process(
            target=run_until_killed, args=(args, dict(os.environ), rounds, calls)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        saved.append(Path("parts/checkpoint.pt").exists())
    assert saved == [False, False, True, True]
    assert main(args) == 0
    assert outcome("parts") == outcome("whole")


def test_sigterm_saves_like_ctrl_c(demos):
    with after_rounds(2, lambda: signal.raise_signal(signal.SIGTERM)):
        assert main(command("point", demos, "run")) == 130
    assert load_checkpoint(Path("run"))["done"] == read_metrics(Path("run"))[1]["env_steps"]


def test_rounds_after_the_checkpoint_are_logged_once(demos):
    assert main(command("point", demos, "whole")) == 0
    args = command("point", demos, "parts", "--resume")
    with after_rounds(2, ctrl_c):
        assert main(args) == 130
    with after_rounds(2, lambda: (ctrl_c(), ctrl_c())):  # the second stops without saving
        assert main(args) == 130
    rows = read_metrics(Path("parts"))
    assert len(rows) == 4 and load_checkpoint(Path("parts"))["done"] == rows[1]["env_steps"]
    assert main(args) == 0
    assert outcome("parts") == outcome("whole")
    rows = read_metrics(Path("parts"))
    assert [row["wall_seconds"] for row in rows] == sorted(row["wall_seconds"] for row in rows)
    board = EventAccumulator("parts/tensorboard").Reload().Scalars("reward")
    assert [event.step for event in board] == [row["env_steps"] for row in rows]
    assert [event.value for event in board] == pytest.approx([row["reward"] for row in rows], rel=1e-4)


def test_a_run_never_overwrites_another(demos, capsys):
    with after_rounds(1, ctrl_c):
        main(command("point", demos, "run"))

    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    before = files()
    for more, cause in [
        ((), "add --resume"),
        (("--resume", "--seed", "1"), "its seed is 0, not 1"),
        (("--resume", "--method", "gpil"), "its method is gpil-plus, not gpil"),
    ]:
        assert main(command("point", demos, "run", *more)) == 1
        assert cause in capsys.readouterr().err
    with runs.locked(Path("run")):
        assert main(command("point", demos, "run", "--resume")) == 1
    assert "another process is training in run" in capsys.readouterr().err
    assert files() == before
    assert [runs.new_folder("same").name for _ in range(2)] == ["same", "same-2"]


def test_resuming_a_finished_run_leaves_it_alone(demos):
    assert main(command("point", demos, "run")) == 0
    result = Path("run/result.json").read_bytes()
    assert main(command("point", demos, "run", "--resume")) == 0
    assert Path("run/result.json").read_bytes() == result


def test_collecting_in_another_thread_changes_nothing(monkeypatch):
    dataset, threads, collect = build_dataset("maze2d", episodes=3).id, [], Collector._roll_out
    monkeypatch.setitem(TASKS, "maze2d", (*TASKS["maze2d"][:2], 13))
    monkeypatch.setattr(
        Collector, "_roll_out", lambda *given: threads.append(current_thread()) or collect(*given)
    )
    assert main(command("maze2d", dataset, "one")) == 0
    assert set(threads) == {current_thread()}
    assert main(command("maze2d", dataset, "two", "--threads", "2")) == 0
    assert len(set(threads)) > 1
    assert outcome("one") == outcome("two")
