"""How the tasks with a box are drawn, judged and reported."""

import base64
import dataclasses
import io
import re

import av
import numpy as np
import pytest
from scipy.stats import binomtest

from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import from_euler
from gofer_bridge.twin.twin import TRUTH
from gofer_runtime.control.reference import PALMS
from gofer_runtime.instructions import Instructions
from gofer_sdk.evaluation.report import wilson
from gofer_sdk.tasks.episodes import episode_for, episode_of
from gofer_sdk.tasks.modes import Mode, instructions
from gofer_sdk.tasks.navigation import Task, standing_at
from gofer_sdk.tasks.scoring import failure
from support import gofer

KNOWN = Instructions(instructions(list(Mode), None))


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("Walk to the box, pick it up, walk to the table, put it down.", "put down the box on the table"),
        ("pick it up and then carry it to the table; set it down", "put down the box on the table"),
        ("pick up the box then put it down", "put down the box on the floor"),
        ("turn, around", "turn around"),
    ],
)
def test_a_chain_is_split_into_known_steps(text, last):
    assert KNOWN.steps(text)[-1] == last


def test_a_chain_with_one_unknown_step_or_too_many_is_refused_whole(rng):
    for text, cause in (("turn around, dance", "does not know 'dance'"), ("turn around, " * 17, "up to 16 steps")):
        with pytest.raises(GoferError, match=cause):
            KNOWN.steps(text)
    with pytest.raises(GoferError, match="does not know 'put down the box on the lamp'"):
        KNOWN.steps("walk to the lamp, put it down")
    with pytest.raises(GoferError, match="start with a walk, a turn or a pick"):
        episode_for("put the box on the floor", rng)


@pytest.mark.parametrize("task", [Task.PICK_FLOOR, Task.PICK_SURFACE])
def test_picks_span_the_stated_ranges(task, rng):
    episodes = [episode_of(task, rng) for _ in range(60)]
    boxes = [episode.box[0] for episode in episodes]
    gaps = [
        np.hypot(*np.subtract(box.position, episode.start)[:2]) - box.half_size[0]
        for box, episode in zip(boxes, episodes, strict=True)
    ]
    supports = [box.position[2] - box.half_size[2] for box in boxes]
    for values, (low, high) in (
        (gaps, (0.5, 1.5)),
        ([box.half_size for box in boxes], (0.125, 0.175)),
        ([box.kilograms for box in boxes], (0.5, 1.5)),
        (supports, (0.3, 0.8) if task is Task.PICK_SURFACE else (0, 0)),
    ):
        assert (np.min(values), np.max(values)) == pytest.approx((low, high), abs=0.15 * (high - low) + 1e-9)


def record(episode, heights, tilt=0.0, qpos=None):
    """Four seconds, through which the box's underside is at these heights over its support."""
    truths, box, support = np.zeros(201, TRUTH), episode.box[0], episode.named
    truths["time"], truths["qpos"] = np.linspace(0, 4, 201), standing_at((-5, -5, 0)) if qpos is None else qpos
    truths["box"] = support.x, support.y, support.design.height + box.half_size[2], *from_euler(tilt, 0.0, 0.0)
    truths["box"][:, 2] += np.interp(truths["time"], *zip(*heights, strict=True))
    return truths


def test_a_pick_must_hold_the_whole_box_15_cm_up_for_2_s(rng):
    episode = episode_of(Task.PICK_SURFACE, rng)
    assert failure(episode, record(episode, [(1, 0), (1.9, 0.16)]), True) is None
    assert failure(episode, record(episode, [(1, 0), (1.9, 0.14)]), True) == "not lifted"
    assert failure(episode, record(episode, [(1, 0), (1.9, 0.16)], tilt=0.3), True) == "not lifted"
    assert failure(episode, record(episode, [(2, 0), (2.2, 0.3)]), True) == "not held"
    assert failure(episode, record(episode, [(1, 0), (1.9, 0.16)]), False) == "never finished"


def test_a_put_must_leave_the_box_upright_on_its_support_and_let_go(rng):
    episode, lowered = episode_of(Task.PUT_SURFACE, rng), [(0, 0.3), (2, 0)]
    assert failure(episode, record(episode, lowered), True) is None
    assert failure(episode, record(episode, [(1, 0.5), (1.1, 0)]), True) == "dropped"
    assert failure(episode, record(episode, [(0, 0.3), (2, 0.03)]), True) == "misplaced"
    assert failure(episode, record(episode, lowered, tilt=np.pi), True) == "tipped"
    beside = dataclasses.replace(episode, named=dataclasses.replace(episode.named, x=episode.named.x + 2))
    assert failure(beside, record(episode, lowered), True) == "misplaced"

    held = record(episode, lowered, qpos=episode.qpos)
    held["box"] = *episode.box[0].position, *episode.box[0].rotation
    design = dataclasses.replace(episode.named.design, height=episode.box[0].position[2] - episode.box[0].half_size[2])
    under = dataclasses.replace(episode.named, design=design, x=episode.posture[PALMS], y=episode.posture[PALMS + 1])
    assert failure(dataclasses.replace(episode, named=under), held, True) == "not released"


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (7, 10), (197, 200), (200, 200)])
def test_the_interval_is_wilsons(successes, trials):
    assert wilson(successes, trials) == pytest.approx(
        tuple(binomtest(successes, trials).proportion_ci(method="wilson")), abs=1e-6
    )


def test_the_report_is_one_page_with_the_causes_and_a_video_of_a_failure(tmp_path):
    options = "--task", "walk-to", "--control", "blank-image", "--episodes", 1, "--validation"
    found = gofer("eval", "carry", *options, "--report", tmp_path / "a report.html")
    page = (tmp_path / "a report.html").read_text()
    assert (found["successes"], found["interval"]) == (0, pytest.approx([0, 0.793], abs=1e-3))
    assert f"1 {next(iter(found['failures']))}" in page
    assert "0.0% to 79.3%" in page
    with av.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', page)[1]))) as video:
        assert sum(1 for _ in video.decode(video=0)) == pytest.approx(10 * found["seconds"], abs=2)
