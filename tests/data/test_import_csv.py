import csv
import io
from pathlib import Path

import gymnasium as gym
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
    "any of run, episode": "run,episode,x\n0,0,1\n0,0,2\n",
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
