"""Datasets that change under a run, folders that two commands want, and processes that hang."""

import json
import multiprocessing
import os
import signal
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import h5py
import psutil
import pytest
from own_envs import Walk, register, write_walks
from sled import registered, train
from tiny import after_rounds, ctrl_c

from gpil_data.store import data_folder
from gpil_rl import pretraining
from gpil_rl.cli import main
from gpil_rl.envs.subproc import Worker
from gpil_rl.report.records import find_runs
from gpil_rl.workflows import finetune, loop
from gpil_rl.workflows.score import score_folder

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")


def edit(dataset):
    """Another tool changes the values, and leaves the metadata."""
    with h5py.File(data_folder(dataset) / "main_data.hdf5", "r+") as file:
        for episode in file.values():
            episode["observations"][1] = 0.5


def test_a_dataset_that_changed_is_known_by_its_content(capsys):
    task, dataset, copy = register(), write_walks(), write_walks("copy-v0")
    assert train(task, dataset, out="runs/before") == 0
    with after_rounds(1, ctrl_c):
        assert train(task, dataset, out="paused") == 130
    assert score_folder(Path("runs/before"), copy)["held_out"] is False
    edit(dataset)
    assert train(task, dataset, "--resume", out="paused") == 1
    assert "walks-v0 has changed" in capsys.readouterr().err
    assert score_folder(Path("runs/before"), copy)["held_out"] is None
    assert train(task, dataset, "--seed", "1", out="runs/after") == 0
    assert len({run.settings for run in find_runs(Path("runs"))}) == 2


@pytest.mark.parametrize(("module", "name"), [(pretraining, "pretrain"), (finetune, "fit_online")])
def test_two_fits_cannot_share_a_folder(module, name, monkeypatch, capsys):
    command = ["pretrain", write_walks(), "--out", "shared", "--set", "pretrain_updates=2"]
    if module is finetune:
        assert train(register(), "walks-v0", "--archive") == 0
        command = ["finetune", "run", "run", "--out", "shared"]
    fit = getattr(module, name)

    def beside_another(*arguments):
        monkeypatch.setattr(module, name, fit)
        assert main([*command, "--seed", "8"]) == 1
        return fit(*arguments)

    monkeypatch.setattr(module, name, beside_another)
    assert main([*command, "--seed", "7"]) == 0
    assert "another process" in capsys.readouterr().err
    assert json.loads(Path("shared/config.json").read_text())["seed"] == 7


def forked(target):
    process = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    process.start()
    return process


@needs_fork
def test_sigterm_ends_a_run_whose_environment_hangs(monkeypatch):
    class Hangs(Walk):
        def step(self, action):
            if Path("run/checkpoint.pt").exists():
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(600)
            return super().step(action)

    monkeypatch.setattr(loop, "HUNG_SECONDS", 0.2)
    dataset = write_walks()
    process = forked(partial(train, registered(Hangs), dataset, "--checkpoint-seconds", "0"))
    process.join(60)
    process.kill()
    assert process.exitcode == 143 and Path("run/checkpoint.pt").exists()


@needs_fork
def test_a_hung_worker_does_not_outlive_its_run():
    ours, theirs = multiprocessing.Pipe()

    def run():
        with closing(Worker(partial(time.sleep, 600))) as worker:
            theirs.send(worker.process.pid)
            os.kill(os.getpid(), signal.SIGKILL)

    forked(run).join()
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(ours.recv())
        while worker.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                worker.kill()
                pytest.fail("the worker lives on")
            time.sleep(0.1)
