import csv
import io
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from gpil_data import dataset_info, read_episodes

ID = "lab/new-v0"
CLEAN = """\
episode,step,x,force,action,success,operator
2,0,0.5,1200.5,1,0,Zoë
2,1,-1.25,980.25,0,1,Zoë
2,2,2.125,990.5,2,1,Zoë
10,0,0.75,1000.5,2,0,Zoë
10,1,1.5,-3.5,1,0,Zoë
10,2,1.125,0.001,,1,Zoë
"""
EXPECTED = [([[0.5, 1200.5], [-1.25, 980.25]], [1]), ([[0.75, 1000.5], [1.5, -3.5], [1.125, 0.001]], [2, 1])]
HEADER, *BODY = CLEAN.splitlines(keepends=True)


def resaved(cell=str, **dialect):
    rows = ([*map(cell, row)] for row in csv.reader(CLEAN.splitlines()))
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def comma(cell):
    return cell.replace(".", ",")


def save(text, name="a.csv", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def imported():
    return [
        (e.observations.tolist(), None if e.actions is None else e.actions.tolist())
        for e in read_episodes(ID)
    ]


SAME = {
    "clean": CLEAN,
    "semicolons": resaved(delimiter=";"),
    "tabs": resaved(delimiter="\t"),
    "bars": resaved(delimiter="|"),
    "spaces": "# " + CLEAN.replace(",,", ",0,").replace(",", "  "),
    "decimal commas": resaved(comma, delimiter=";"),
    "quoted decimal commas": resaved(comma),
    "grouped thousands": resaved(comma, delimiter=";")
    .replace("1200,5", "1.200,5")
    .replace("1000,5", "1 000,5"),
    "byte order mark": "\ufeff" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title": "Pick demos, day 3,,,,,,\nfps,30\n\n" + CLEAN,
    "separator line": "sep=;\n" + resaved(delimiter=";"),
    "letter case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "shuffled": HEADER + "".join(BODY[index] for index in (4, 2, 5, 0, 3, 1)),
    "pasted twice": HEADER + "".join([*BODY[:3], HEADER, *BODY[3:]]),
    "pandas index": "," + HEADER + "".join(f"{index},{row}" for index, row in enumerate(BODY)),
    "words for flags": CLEAN.replace(",1,Z", ",TRUE,Z").replace(",0,Z", ",,Z"),
    "dates": HEADER.replace("step", "Time") + "".join(r.replace(",", ",2026-01-01T10:00:0", 1) for r in BODY),
    "times of day": HEADER.replace("step", "Time") + "".join(r.replace(",", ",10:00:0", 1) for r in BODY),
    "units": re.sub(r"(?m)^(\d+,\d,[^,]+,[^,]+)", r"\1 N", CLEAN),
    "Y and N": CLEAN.replace(",1,Z", ",Y,Z").replace(",0,Z", ",n,Z").replace("success", "Succeeded"),
    "status": CLEAN.replace(",1,Z", ",Success.,Z").replace(",0,Z", ",running,Z").replace("success", "state"),
    "merged cells": re.sub(r"(?m)^\d+,([12],)", r",\1", CLEAN),
    "newest first": HEADER + "".join(reversed(BODY)),
    "a column of dates": CLEAN.replace("Zoë", "2026-01-01"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_dataset(run, name):
    run("import", save(SAME[name]), "--id", ID)
    assert imported() == EXPECTED
    assert dataset_info(ID).action_space == gym.spaces.Discrete(3)


REFUSED = {
    "is empty": "\n",
    "no rows of numbers": HEADER,
    "needs a header": "1,2\n3,4\n",
    "line 7 of a.csv has 3 cells": CLEAN[:-16],
    "decimal commas without quotes": CLEAN.replace(".", ","),
    "line 3 of a.csv: 'n/a' in column x": CLEAN.replace("-1.25", "n/a"),
    "'2026-01-25' in column x": CLEAN.replace("-1.25", "2026-01-25"),
    "line 3 of a.csv: column x is empty": CLEAN.replace("-1.25", ""),
    "'-1,25' in column x": resaved(delimiter=";").replace("-1.25", "-1,25"),
    "1,234 is ambiguous": "episode;x\n0;1,234\n0;2,500\n",
    "more than one column named x": CLEAN.replace("force", "X"),
    "lines 2 and 3 of a.csv have the same step": CLEAN.replace("2,1,-", "2,0,-"),
    "--episode none": "x,y\n1,2\n3,4\n",
    "the header stands again between lines 3 and 5": "episode,x\n0,1\n0,2\nepisode,x\n0,3\n0,4\n",
    "may be a measurement": "episode,T,x\n0,36.6,1\n0,39.9,5\n0,37.1,2\n",
    "'2 cm' in column z": "episode,z\n0,15 mm\n0,2 cm\n0,31 mm\n",
    "'[3]' in column z": 'episode,z\n0,"[1, 2]"\n0,[3]\n',
    "'[0.1 ... 0.9]' in column z": "episode,x,z\n0,1,[0.1 ... 0.9]\n0,2,[0.2 ... 0.8]\n",
    "--success outcome=WORD": "episode,x,outcome\n0,1,home\n0,2,home\n1,3,lost\n1,4,lost\n",
    "'sucess' in column status": "episode,x,status\n0,1,sucess\n0,2,success\n",
    "docked ends set in 1 of 2": "episode,x,docked\n0,4,N\n0,2,Y\n1,3,N\n1,7,N\n",
    "pilot changes within an episode": "pilot,trial,x\nAl,1,4\nAl,1,2\nBo,1,3\nBo,1,7\n",
    "time jumps by 600 usual steps": "rig,trial,time,x\n1,1,0,4\n1,1,1,2\n2,1,601,3\n2,1,602,7\n",
    "line 4 of a.csv returns to an earlier episode": "episode,x\n0,1\n1,2\n0,3\n1,4\n",
    "may be truncated": "x,done\n1,0\n2,1\n3,0\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_files_name_the_cause(refused, message):
    assert message in refused("import", save(REFUSED[message]), "--id", ID)


def test_options_settle_what_the_file_leaves_open(run, refused):
    path = save("Clip;X;Y\nä;1,234;7\nä;2,500;8\n", encoding="utf-16")
    assert "--encoding" in refused("import", path, "--id", ID)
    options = ["--encoding", "utf-16", "--decimal", "comma", "--episode", "CLIP", "--keys", "y", "X"]
    run("import", path, "--id", ID, *options)
    assert imported() == [([[7, 1.234], [8, 2.5]], None)]


def test_a_folder_has_an_episode_per_file(run):
    save("y,x\n6,5\n8,7\n", "demos/run10.csv")
    save("x;y\n1;2\n3;4\n", "demos/run9.CSV")
    run("import", "demos", "--id", ID)
    assert imported() == [([[1, 2], [3, 4]], None), ([[5, 6], [7, 8]], None)]


def test_transitions_keep_the_final_observation(run):
    run("import", save("x,action,next_x,done\n1,0.5,2,0\n2,1.5,3,1\n7,2.5,8,1\n"), "--id", ID)
    assert imported() == [([[1], [2], [3]], [[0.5], [1.5]]), ([[7], [8]], [[2.5]])]


def test_named_keys_make_a_dict(run):
    run("import", save(CLEAN), "--id", ID, "--keys", "state=x", "state=force", "goal=x")
    observations = next(read_episodes(ID)).observations
    assert observations["state"].tolist() == EXPECTED[0][0] and observations["goal"].shape == (2, 1)


# Each holds the episodes x = 4, 2 and x = 3, 7, 5, and perhaps a failure.
TWO_EPISODES = {
    "subjects": "participant,trial,x|1,1,4|1,1,2|2,1,3|2,1,7|2,1,5",
    "names and a clock": "pilot,trial,time,x|Al,1,0,4|Al,1,1,2|Bo,1,9,3|Bo,1,10,7|Bo,1,11,5",
    "steps start again": "episode,time,step,x|0,10,0,4|0,11,1,2|0,12,0,3|0,13,1,7|0,14,2,5",
    "only a clock": "time,x|0.01,4|0.11,2|0.02,3|0.12,7|0.21,5",
    "a number returns": "trial,time,x,state|1,0,4,fail|1,1,2,success|2,2,0,fail|2,3,1,fail"
    "|1,8,3,fail|1,9,7,fail|1,10,5,success",
    "two logs": "episode,x,failed|0,4,0|0,2,0|1,9,1|1,8,1|episode,x,failed|0,3,0|0,7,0|0,5,0",
    "runs of episodes": "run,episode,x|0,0,4|0,0,2|1,0,3|1,0,7|1,0,5",
    "parallel": "env_id,x,done|0,4,0|1,3,0|0,2,1|1,7,0|1,5,1",
    "done within a run": "run,x,done|a,4,0|a,2,1|a,3,0|a,7,0|a,5,1|a,6,0|a,8,0",
    "done stays set": "episode,x,done|0,4,1|0,2,1|0,2.1,1|1,3,0|1,7,1|1,5,1|1,5.1,1",
    "failed": "episode,x,failed|0,4,0|0,2,0|1,9,0|1,8,1|2,3,0|2,7,0|2,5,0",
    "outcome written once": "episode,x,outcome|0,4,pass|0,2,|1,9,fail|1,8,|2,3,pass|2,7,|2,5,",
    "step costs": "episode,x,rew|0,4,nan|0,2,0|1,9,|1,8,-1|1,6,-1|2,3,|2,7,-1|2,5,0",
    "successors": "episode,x,x_next|0,4,2|1,3,7|1,7,5",
    "phases": "episode,step,phase,x|0,0,reach,4|0,1,reach,2|1,0,reach,3|1,1,lift,7|1,2,lift,5",
}


@pytest.mark.parametrize("name", TWO_EPISODES)
def test_rows_make_the_episodes_that_were_recorded(run, name):
    run("import", save(TWO_EPISODES[name].replace("|", "\n")), "--id", ID)
    assert imported() == [([[4], [2]], None), ([[3], [7], [5]], None)]


def test_a_measurement_named_t_is_observed_beside_the_step(run):
    run("import", save("episode,t,step\n0,2.5,0\n0,0.5,1\n0,1.0,2\n"), "--id", ID)
    assert imported() == [([[2.5], [0.5], [1.0]], None)]


@pytest.mark.parametrize("cell", ['"[{}, {}]"', "[ {}  {}]", '"array([{}, {}], dtype=float32)"', "{} {}"])
def test_lists_in_cells_are_columns(run, cell):
    rows = [f"0,{cell.format(a, b)},{c}" for a, b, c in ([0.5, -1, 3], [1.5, 2e-05, 4])]
    run("import", save("\n".join(["episode,joints,grip", *rows])), "--id", ID)
    assert imported() == [([[0.5, -1, 3], [1.5, 2e-05, 4]], None)]


def test_options_settle_outcomes_and_episodes(run):
    text = "rig,trial,x,end\n1,1,4,home\n1,1,2,home\n2,1,3,lost\n2,1,7,lost\n"
    run("import", save(text), "--id", ID, "--episode", "rig,trial", "--success", "end=Home")
    assert imported() == [([[4], [2]], None)]


def test_a_counter_in_every_file_of_a_folder_is_asked_about(run, refused):
    for name in "ab":
        save("go,x\n1,4\n1,2\n2,3\n2,7\n3,5\n3,1\n", f"logs/{name}.csv")
    assert "--episode go" in refused("import", "logs", "--id", ID)
    assert "6 episodes" in run("import", "logs", "--id", ID, "--episode", "go")


def log_with(name, column):
    """Twelve episodes of noise, and a column that `column` makes from an episode's number and steps."""
    rng = np.random.default_rng(0)
    steps = [np.arange(length) for length in rng.integers(8, 20, 12)]
    rows = [np.c_[0 * at + e, rng.normal(size=len(at)), column(e, at, rng)] for e, at in enumerate(steps)]
    np.savetxt("a.csv", np.concatenate(rows), delimiter=",", header=f"episode,x,{name}", comments="")
    return "a.csv"


CLOCKS = {
    "counter": lambda episode, steps, rng: steps + 1,
    "countdown": lambda episode, steps, rng: 500 - steps,
    "jitter": lambda episode, steps, rng: steps / 30 + rng.uniform(0, 0.008, len(steps)),
    "wall": lambda episode, steps, rng: 1.7e9 + 100 * episode + rng.exponential(0.1, len(steps)).cumsum(),
}
STATES = {
    "own speed": lambda episode, steps, rng: steps * rng.uniform(0.5, 1.5),
    "slowing": lambda episode, steps, rng: 0.8**steps * rng.uniform(1, 2),
    "gripper": lambda episode, steps, rng: steps > 3,
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_clock_under_any_name_is_not_observed(run, refused, kind):
    assert "zeit runs like a clock" in refused("import", log_with("zeit", CLOCKS[kind]), "--id", ID)
    assert "observations (1,)" in run("import", "a.csv", "--id", ID, "--drop", "zeit")
    assert "observations (2,)" in run("import", "a.csv", "--id", "lab/kept-v0", "--time", "none")


def test_a_clock_that_is_named_as_one_is_left_out(run):
    assert "Left out: recv_stamp" in run("import", log_with("recv_stamp", CLOCKS["wall"]), "--id", ID)


@pytest.mark.parametrize("kind", STATES)
def test_a_state_that_moves_one_way_is_no_clock(run, kind):
    assert "observations (2,)" in run("import", log_with("z", STATES[kind]), "--id", ID)
