import gc
import json
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import toy

from gpil_models import load_reward
from gpil_rl import cli, runtime
from gpil_rl.cli import main

TINY = ["pretrain_updates=0", "cloning.first_updates=5", "cloning.clone_updates=5", "ppo.epochs=1"]


def test_help_does_not_load_the_heavy_libraries():
    program = """
import contextlib, sys
from gpil_rl.cli import main
with contextlib.suppress(SystemExit):
    main(["train", "--help-all"])
print({"torch", "mujoco", "minari", "matplotlib", "zarr"} & set(sys.modules))
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "success-signal" in printed
    assert printed.endswith("set()\n")


def test_the_help_of_train_fits_one_screen_and_names_real_options(capsys):
    assert main(["train", "maze2d", "--help"]) == 0
    short = capsys.readouterr().out
    assert len(short.splitlines()) < 24 and max(map(len, short.splitlines())) < 80
    with pytest.raises(SystemExit):
        main(["train", "--help-all"])
    common, every = ({*re.findall(r"--[a-z-]+", text)} for text in (short, capsys.readouterr().out))
    assert common - every == {"--help-all"} and "--checkpoint-seconds" in every


def test_the_help_lists_every_command_and_each_has_its_own(capsys):
    assert main([]) == 0
    overview, found = capsys.readouterr().out, []
    for module in pkgutil.iter_modules(cli.__path__):
        for word in getattr(import_module(f"gpil_rl.cli.{module.name}"), "COMMANDS", ()):
            found.append(name := f"data {word}" if module.name == "data" else word)
            with pytest.raises(SystemExit, match="0"):
                main([*name.split(), "--help-all"])
            assert f"\n  {name} " in overview and f"gpil {name}" in capsys.readouterr().out
    assert sorted(found) == sorted(cli.COMMANDS)


def test_output_that_nobody_reads_any_more_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpil_rl", "recipe", "maze2d"]
    ran = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, "")


@pytest.mark.curve
def test_train_builds_its_dataset_and_writes_a_run_that_eval_repeats(capsys):
    assert (
        main(["train", "navigation", "--coverage", "0.25", "--steps", "2048", "--out", "run", "--set", *TINY])
        == 0
    )
    success = capsys.readouterr().out.splitlines()[0]
    result = json.loads(Path("run/result.json").read_text())
    assert result["dataset_id"] == "gpil/navigation/coverage25-v0"
    assert (result["env_steps"], result["eval_episodes"], result["signals"]) == (
        2048,
        200,
        ["states", "success"],
    )
    assert {"metrics.csv", "tensorboard", "curve.png", "video.gif"} <= {
        path.name for path in Path("run").iterdir()
    }
    assert main(["eval", "run", "--no-video"]) == 0
    assert capsys.readouterr().out.splitlines()[0] == success


def test_pretrain_writes_a_reward_that_prefers_the_goal():
    assert (
        main(["pretrain", toy.write_demos("toy/good-v0"), "--out", "reward", "--set", "pretrain_updates=150"])
        == 0
    )
    far, halfway, there = load_reward("reward").proximity([[0, 0, 1, 0], [0.5, 0, 1, 0], [0.9, 0, 1, 0]])
    assert far < halfway < there


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train fetch-pik", "unknown task"),
        ("train fetch-pick --coverage 0.5", "varies by noise"),
        ("train maze2d --coverage 25", "share from 0.1 to 1"),
        ("train maze2d --dataset no/such-v0", "no/such-v0"),
        ("train maze2d --set ppo.speed=1", "no such setting"),
        ("train maze2d --set ppo.lr=-1", "ppo.lr"),
        ("train maze2d --method bc --ablation linear", "no ablation"),
        ("train maze2d --resume", "needs --out"),
        ("train CartPole-v1", "--dataset"),
        ("data improt", "no command 'data improt'"),
        ("eval nowhere", "nowhere"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(command, cause, capsys):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not Path("runs").exists()


def test_garbage_is_collected_again_once_lightning_is_loaded(monkeypatch):
    collecting = []
    monkeypatch.delitem(sys.modules, "pytorch_lightning")
    monkeypatch.setattr(runtime, "import_module", lambda _: collecting.append(gc.isenabled()))
    runtime.load_lightning()
    assert collecting == [False] and gc.isenabled()
