"""`gpil label`: its files, and the datasets that follow from them once a user has edited the verdicts."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from carrying import carries, stored

from gpil_data import GpilError, dataset_info, import_dataset, list_datasets, load_demos, read_episodes
from gpil_data.stored import content_hash
from gpil_models import load_reward
from gpil_rl import label_dataset, pretrain_folder, write_cleaned, write_rewarded
from gpil_rl.cli import main
from gpil_rl.labelling.verdicts import Decision, read_decisions

ID, NAMES = "lab/pile-v0", ["=1+1", 'két\r\nsor, "x"', *(f"take {at}" for at in range(2, 18))]
PUSH_T = Path(__file__).parents[3] / "shared/data/pusht_states.zip"


def pile():
    """Two near misses, an episode with NaN, one that idles at both ends, and 14 more good ones."""
    episodes = carries(good=16, bad=("miss", "drop"))
    episodes[2][5, 0] = np.nan
    episodes[3] = episodes[3][[0] * 7 + [*range(31)] + [30] * 9]
    return episodes


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    top = tmp_path_factory.mktemp("labelled")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(top / "minari"))
        stored(pile(), names=NAMES, actions=[np.nan_to_num(np.diff(rows[:, :2], axis=0)) for rows in pile()])
        label_dataset(ID, top / "out")
    return top


@pytest.fixture
def out(first_run, tmp_path):
    shutil.copytree(first_run, tmp_path, dirs_exist_ok=True)
    return Path("out")


def table(folder):
    with Path(folder, "episodes.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save(folder, rows):
    with Path(folder, "episodes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def test_the_tables_say_what_happened(out):
    rows, frames = table(out), pq.read_table(out / "frames.parquet").to_pydict()
    assert [row["episode"] for row in rows] == [str(at) for at in range(18)]
    assert [row["verdict"] for row in rows] == ["failure"] * 3 + ["keep"] * 15
    assert [row["source"] for row in rows[:3]] == ["'=1+1", 'két sor, "x"', "take 2"]
    assert "NaN" in rows[2]["reason"] and "unlike the others" in rows[0]["reason"]
    assert (rows[3]["idle_start"], rows[3]["idle_end"], rows[0]["arrival"]) == ("7", "9", "")
    own = {key: np.array(values)[np.array(frames["episode"]) == 3] for key, values in frames.items()}
    assert own["step"].tolist() == list(range(47)) and np.isnan(own["reward"][-1])
    assert np.flatnonzero(own["phase"] != "idle").tolist() == list(range(7, 37))
    np.testing.assert_allclose(own["reward"][:-1], np.diff(own["progress"]), atol=1e-6)
    assert own["progress"][-1] == pytest.approx(float(rows[3]["final_progress"]), abs=1e-5)


def test_one_seed_gives_one_result(out):
    label_dataset(ID, "again")
    assert table("again") == table(out)


def test_new_datasets_follow_the_edited_verdicts(out, capsys):
    before, rows, source = content_hash(ID), table(out), list(read_episodes(ID))
    rows[1]["verdict"], rows[4]["verdict"], rows[5]["idle_start"] = "Keep", "FAILURE", "2"
    save(out, rows[::-1])
    assert main(["label", ID, "--out", "out", "--cleaned", "lab/clean-v0", "--rewarded", "lab/paid-v0"]) == 0
    assert table(out) == rows[::-1] and content_hash(ID) == before

    clean = {episode.origin.index: episode for episode in read_episodes("lab/clean-v0")}
    assert list(clean) == [1, 3, *range(5, 18)] and clean[3].origin.name == "take 3"
    for index, first, last in (3, 7, 37), (5, 2, 30), (6, 0, 30):
        np.testing.assert_array_equal(clean[index].observations, source[index].observations[first : last + 1])
        np.testing.assert_array_equal(clean[index].actions, source[index].actions[first:last])
        assert clean[index].origin.first_frame == first

    paid, frames = list(minari.load_dataset("lab/paid-v0")), pq.read_table(out / "frames.parquet")
    assert [bool(each.truncations[-1]) for each in paid[:5]] == [True, False, False, True, False]
    assert all(each.terminations[-1] != each.truncations[-1] for each in paid)
    rewards = frames["reward"].to_numpy()
    np.testing.assert_array_equal(
        np.concatenate([each.rewards for each in paid]), rewards[~np.isnan(rewards)]
    )


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--out", "out"], "never overwrite"),
        (["--out", "out", "--cleaned", ID], "already exists"),
        (["--out", "out", "--cleaned", "lab/new-v0", "--seed", "1"], "other settings"),
        (["--out", "new", "--cleaned", "lab/new-v0", "--rewarded", "lab/new-v0"], "ids of their own"),
        (["--out", "new", "--repo-id", "me/pile"], "LeRobot"),
        (["--out", "new", "--reward", "out"], "holds no reward"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(out, capsys, args, cause):
    before = table(out)
    assert main(["label", ID, *args]) == 1
    assert cause in capsys.readouterr().err
    assert table(out) == before and list_datasets() == [ID] and not list(Path().glob("new/*"))


def test_labels_do_not_apply_to_a_changed_dataset(out, minari_root):
    shutil.rmtree(minari_root / ID)
    stored(carries(good=18, bad=()))
    with pytest.raises(GpilError, match="has changed"):
        write_cleaned(out, "lab/clean-v0")


def test_a_folder_of_format_1_opens_and_a_newer_one_is_refused():
    stored([np.arange(4.0)[:, None], -np.arange(3.0)[:, None]])
    record = {"format_version": 1, "dataset_id": ID, "dataset_hash": content_hash(ID), "settings": {}}
    Path("labels.json").write_text(json.dumps(record))
    Path("episodes.csv").write_text("episode,verdict,idle_start\n0,doubtful,1\n1,failure,0\n")
    frames = {"step": [0, 1, 2, 3, 0, 1, 2], "reward": [1, 2, 3, np.nan, 4, 5, np.nan]}
    pq.write_table(pa.table(frames), "frames.parquet")
    assert write_cleaned(".", "lab/clean-v0").steps == 2
    paid = minari.load_dataset(write_rewarded(".", "lab/paid-v0").id)
    assert [each.rewards.tolist() for each in paid] == [[1, 2, 3], [4, 5]]
    Path("labels.json").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(GpilError, match="newer gpil"):
        write_cleaned(".", "lab/again-v0")


ROWS = [
    ["episode", "score", "verdict", "source", "steps", "idle_start", "idle_end"],
    ["0", "0,5", "keep", "é; a,b", "1200", "3", "0"],
    ["1", "0,1", "failure", "episode", "20", "0", "0"],
    ["2", "0,3", "doubtful", "c", "30", "0", "4"],
]


def saved(rows, separator=",", encoding="utf-8", above=""):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    Path("episodes.csv").write_bytes((above + text.getvalue()).encode(encoding))
    return Path("episodes.csv")


def changed(row, column, cell):
    rows = [list(each) for each in ROWS]
    rows[row][ROWS[0].index(column)] = cell
    return rows


@pytest.mark.parametrize(
    ("rows", "style"),
    [
        (ROWS, {"encoding": "utf-8-sig"}),
        (ROWS, {"separator": ";", "encoding": "cp1252", "above": "sep=;\r\n"}),
        (ROWS, {"separator": "\t", "encoding": "utf-16", "above": "My labels\r\n\r\n"}),
        ([[f" {cell.upper()} " for cell in row] for row in ROWS], {}),
        ([ROWS[0], ROWS[3], [""] * 7, ROWS[1], [], ROWS[2], ["", "0,9"]], {"separator": ";"}),
        ([["", *row[::-1], "note"] for row in ROWS], {}),
        (changed(1, "steps", "1,200"), {}),
        (changed(3, "episode", "2.0"), {}),
        (changed(2, "verdict", "Drop"), {}),
        (changed(1, "idle_end", ""), {}),
    ],
)
def test_a_spreadsheet_s_file_reads_like_the_clean_one(rows, style):
    expected = [Decision(True, 3, 1200), Decision(False, 0, 20), Decision(True, 0, 26)]
    assert read_decisions(saved(rows, **style), [1200, 20, 30]) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (changed(1, "verdict", "kep"), "line 2 .* 'kep'"),
        (changed(1, "verdict", ""), "line 2 .* write keep or failure"),
        (changed(1, "episode", ""), "line 2 .* not a whole number"),
        (changed(3, "episode", "7"), "no episode 7"),
        (changed(3, "idle_end", "-1"), "line 4 .* idle_end"),
        (changed(3, "idle_start", "26"), "leave none"),
        (changed(1, "episode", "2"), "only some columns sorted"),
        (changed(0, "source", "Verdict"), "more than one column"),
        ([*ROWS, ROWS[1]], "has a row already"),
        (ROWS[:3], "no row for episode 2"),
        (ROWS[1:], "no header"),
    ],
)
def test_a_file_that_leaves_a_verdict_open_is_refused(rows, cause):
    with pytest.raises(GpilError, match=cause):
        read_decisions(saved(rows), [1200, 20, 30])


def test_edits_that_were_saved_as_a_workbook_are_not_passed_over():
    os.utime(saved(ROWS), (0, 0))
    Path("episodes.xlsx").touch()
    with pytest.raises(GpilError, match="xlsx is newer"):
        read_decisions(Path("episodes.csv"), [1200, 20, 30])


def test_tasks_are_judged_apart():
    back = [rows[::-1] for rows in carries(good=12, bad=(), seed=1)]
    tasks = ["there"] * 25 + ["back"] * 12 + ["rare"] * 2
    labels = label_dataset(stored([*carries(24, ["miss"]), *back, *back[:2]], tasks=tasks), "out")
    assert [row["episode"] for row in labels.episodes if row["verdict"] == "failure"] == [0]
    assert [row["episode"] for row in labels.episodes if row["score"] is None] == [37, 38]
    assert labels.summary[1].startswith("back: ") and "no evidence of two groups" in labels.summary[1]
    assert write_rewarded("out", "lab/paid-v0").episodes == 37
    with pytest.raises(GpilError, match=r"at most 2 episodes of a task.*--no-by-task"):
        label_dataset(stored(back, "lab/few-v0", tasks="aabbccddeeff"), "few")


def test_the_source_s_marks_outweigh_a_verdict_and_the_user_outweighs_them():
    stored(carries(14, ["miss"]), success=[True, False] + [True] * 13, keep_failures=True)
    first, second, *_ = label_dataset(ID, "out").episodes
    assert (first["verdict"], second["verdict"]) == ("doubtful", "failure") and first["score"] < second[
        "score"
    ]
    save("out", [row | {"verdict": "keep"} for row in table("out")])
    assert len(load_demos(write_cleaned("out", "lab/clean-v0").id).lengths) == 15


def test_a_given_reward_gives_the_curves_and_the_scores():
    pretrain_folder(stored(carries(20, ()), "lab/good-v0"), Path("reward"), changes=("pretrain_updates=150",))
    episodes = carries(6, (), seed=1)
    episodes[0] = episodes[0][:9]
    labels, model = label_dataset(stored(episodes), "out", reward="reward"), load_reward("reward")
    assert [row["verdict"] for row in labels.episodes] == ["failure"] + ["keep"] * 5
    frames, rows = pq.read_table("out/frames.parquet")[-31:], episodes[-1]
    np.testing.assert_allclose(frames["progress"], model.proximity(rows), atol=1e-5)
    np.testing.assert_allclose(frames["reward"][:-1], model.reward(rows[:-1], rows[1:]), atol=1e-5)
    with pytest.raises(GpilError, match="observations are"):
        label_dataset(stored([rows[:, :3]], "lab/narrow-v0"), "narrow", reward="reward")


def lerobot(folder, episodes, tasks):
    """A LeRobot v2.1 dataset."""
    first, entries = 0, []
    for part in ("data", "meta"):
        (folder / part).mkdir(parents=True)
    for index, (rows, task) in enumerate(zip(episodes, tasks, strict=True)):
        frames = np.arange(len(rows))
        columns = {"index": first + frames, "episode_index": 0 * frames + index, "frame_index": frames}
        columns |= {
            "timestamp": frames / 10,
            "task_index": 0 * frames + task,
            "observation.state": list(rows),
        }
        pq.write_table(pa.table(columns), folder / f"data/{index}.parquet")
        entries.append({"episode_index": index, "length": len(rows), "tasks": [f"task {task}"]})
        first += len(rows)
    info = {"codebase_version": "v2.1", "fps": 10, "total_episodes": len(entries), "total_frames": first}
    info |= {"chunks_size": 1000, "data_path": "data/{episode_index}.parquet"}
    info["features"] = {"observation.state": {"dtype": "float64", "shape": [6]}}
    (folder / "meta/info.json").write_text(json.dumps(info))
    (folder / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
    return folder


def test_lerobot_s_file_keeps_the_source_s_indices_through_drops_and_cuts():
    episodes = [rows[[0] * (at % 4) + [*range(31)]] for at, rows in enumerate(carries(14, ["miss"] * 2))]
    source = lerobot(Path("huggingface/lerobot/me/carry"), episodes, [0, 1, 1, 0, *[1] * 12])
    import_dataset(source, ID, task="1")
    label_dataset(ID, "first")
    labels = label_dataset(write_cleaned("first", "lab/clean-v0").id, "out")
    kept = [2, *range(4, 16)]
    assert [row["source"] for row in labels.episodes] == list(map(str, kept))

    scores = pq.read_table("out/sarm_progress.parquet")
    theirs = pa.concat_tables(pq.read_table(source / f"data/{at}.parquet")[at % 4 :] for at in kept)
    for key in ("index", "episode_index", "frame_index"):
        assert scores[key].equals(theirs[key])
    assert scores["progress_sparse"].equals(pq.read_table("out/frames.parquet")["progress"])
    identity = json.loads(scores.schema.metadata[b"lerobot.scores.dataset"])
    assert identity == {"repo_id": "me/carry", "total_episodes": 16, "total_frames": 520}
    assert dataset_info("lab/clean-v0").details["source"] == {"dataset": ID, "labelled": "cleaned"}


@pytest.mark.skipif(not PUSH_T.exists(), reason="needs the Push-T demos")
def test_no_human_push_t_demo_is_called_a_failure():
    import_dataset(PUSH_T, ID)
    assert "no evidence of two groups" in label_dataset(ID, "out").summary[0]
