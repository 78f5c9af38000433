import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from gofer_sdk.data import generation
from gofer_sdk.data.columns import IMAGE
from gofer_sdk.data.demonstrations import Demonstrations
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.data.lerobot_writer import DatasetWriter
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.tasks.modes import Mode
from support import gofer, refusal

WALKS = Demonstrations(modes=(Mode.WALK_TO,))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    generation.generate(folder, WALKS, episodes=24, seed=3, workers=1)
    return folder


def test_it_reads_back_what_was_demonstrated(root):
    dataset, made = Dataset(root), WALKS.record(21, generator(Stream.GENERATION, 3, 21))
    episode = dataset.episodes[21]
    rows = slice(episode["dataset_from_index"], episode["dataset_to_index"])
    assert episode["tasks"] == [made.task] == [dataset.tasks[dataset.column("task_index")[rows][0]]]
    assert dataset.column("action")[rows] == pytest.approx(made.columns["action"], abs=1e-6)
    assert dataset.column("index").tolist() == list(range(dataset.frames))
    assert np.abs((images := np.array(list(dataset.images()))[rows]).astype(int) - made.images).mean() < 3
    assert episode[f"videos/{IMAGE}/from_timestamp"] == dataset.episodes[20]["length"] / 2
    assert (dataset.image(episode, 2) == images[2]).all()

    stats, states = (
        json.loads((root / "meta/stats.json").read_text())["observation.state"],
        dataset.column("observation.state"),
    )
    assert stats["std"] == pytest.approx(states.astype(float).std(axis=0), abs=1e-6)
    report = gofer("inspect", root)
    assert (report["kind"], report["episodes"], report["frames"]) == ("dataset", 24, len(states))


def test_its_layout_is_that_of_a_real_lerobot_v3_dataset(root, shared):
    real = shared / "data/lerobot/open_50_episode0"
    ours, theirs = (json.loads((folder / "meta/info.json").read_text()) for folder in (root, real))
    assert ours.keys() == theirs.keys()
    assert all(ours[key] == theirs[key] for key in ("codebase_version", "data_path", "video_path"))
    assert ours["features"][IMAGE]["info"].keys() == theirs["features"]["image"]["info"].keys()
    for path, renames in (("data", {"state": "observation.state"}), ("meta/episodes", {"/image/": f"/{IMAGE}/"})):
        ours, theirs = (pq.read_schema(folder / path / "chunk-000/file-000.parquet") for folder in (root, real))
        for field in (field for field in theirs if not field.name.startswith(("stats/", "actions"))):
            assert ours.field(field.name.replace(*next(iter(renames.items())))).type == field.type
    assert pd.read_parquet(root / "meta/tasks.parquet").loc["walk to the box", "task_index"] == 0


def test_a_kill_between_a_shards_files_leaves_a_dataset_that_opens_and_resumes(root, tmp_path, monkeypatch):
    finish = DatasetWriter._info

    def die_in_the_third_shard(writer):
        if writer.episodes == 3:
            raise KeyboardInterrupt
        return finish(writer)

    with monkeypatch.context() as patch:
        patch.setattr(DatasetWriter, "_info", die_in_the_third_shard)
        with pytest.raises(KeyboardInterrupt):
            generation.generate(tmp_path, WALKS, episodes=24, seed=3, workers=1)
    assert len(Dataset(tmp_path).episodes) == 2
    generation.generate(tmp_path, WALKS, episodes=24, seed=3, workers=1)
    assert (Dataset(tmp_path).column("action") == Dataset(root).column("action")).all()


def test_inspect_says_what_other_peoples_datasets_lack(shared, tmp_path):
    partial = gofer("inspect", shared / "data/lerobot/open_50_episode0", "--sheet", tmp_path / "sheet.png")
    assert (partial["episodes"], partial["episodes_present"], partial["frames_present"]) == (50, 1, 427)
    assert partial["missing"] == ["the rows of 49 of 50 episodes", "the image video of 49 of 50 episodes"]
    assert cv2.imread(str(tmp_path / "sheet.png")).std() > 20
    blind = gofer("inspect", folder := shared / "data/lerobot/so101_record_test_no_video")
    assert (blind["frames_present"], len(blind["missing"])) == (1492, 2)
    assert "action of 70 values" in blind["lacks_for_gofer"]
    assert "no video" in refusal("inspect", folder, "--sheet", tmp_path / "sheet.png")


def test_inspect_finds_files_that_are_cut_off(root, tmp_path):
    dataset = Dataset(shutil.copytree(root, tmp_path / "copy"))
    for path in (dataset.data_file(dataset.episodes[0]), dataset.video_file(dataset.episodes[21])):
        path.write_bytes(path.read_bytes()[:2000])
    assert gofer("inspect", dataset.root)["missing"] == [
        "the rows of 1 of 24 episodes",
        f"the {IMAGE} video of 2 of 24 episodes",
    ]


def test_it_never_writes_over_other_files(root, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not empty" in refusal("generate", "--out", tmp_path)
    assert "other settings" in refusal("generate", "--out", root, "--seed", 4)
