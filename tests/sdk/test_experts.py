"""The experts behind the shipped policy's demonstrations."""

import numpy as np
import pytest

from gofer_bridge.twin.twin import Twin
from gofer_runtime.control.reference import CONTACTS, FRAME, PALMS, POSE, QPOS, resample
from gofer_runtime.planning.kinematic import RATE, WRISTS
from gofer_sdk.data.demonstrations import Demonstrations
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import from_the_origin, play
from gofer_sdk.experts.lessons import TAUGHT, draw_lesson
from gofer_sdk.tasks.modes import Mode
from gofer_sdk.tasks.navigation import Episode, Task
from gofer_sdk.tasks.scoring import failure
from support import refusal


def foreseen(expert, seconds):
    expert.foresee(frames := np.zeros((seconds * RATE, FRAME)))
    return frames


@pytest.mark.parametrize("task", [Task.PICK_FLOOR, Task.PICK_SURFACE, Task.PUT_FLOOR, Task.PUT_SURFACE])
def test_what_the_expert_foresees_succeeds_in_physics(task, tracker, rng):
    lesson = draw_lesson(Mode(task), rng)
    frames, support = foreseen(lesson.expert, 13), lesson.room.find("table") if "surface" in task else None
    lockstep = Lockstep(Twin(frames[0, :QPOS], rng, lesson.room.solids, box=lesson.box), tracker)
    play(lockstep, from_the_origin(resample(frames[:, :POSE], RATE)))
    episode = Episode(task, lesson.room, (0, 0, 0), "", None, support, (lesson.box, None))
    assert failure(episode, lockstep.truths, True) is None


@pytest.mark.parametrize("mode", TAUGHT)
def test_foreseeing_leaves_the_expert_where_it_is(mode, rng):
    expert = draw_lesson(mode, rng).expert
    expert.wander(np.zeros((40, FRAME)), rng)
    np.testing.assert_array_equal(foreseen(expert, 2), foreseen(expert, 2))


def test_an_expert_that_has_strayed_still_closes_its_hands_on_the_box(rng):
    lesson = draw_lesson(Mode.PICK_FLOOR, rng)
    lesson.expert.wander(np.zeros((15, FRAME)), rng)
    for pose in (lesson.expert.gait["base"], *lesson.expert.gait["feet"]):
        pose[:2] += 0.2
    frames = foreseen(lesson.expert, 12)
    palms = frames[frames[:, CONTACTS].argmax(), PALMS : PALMS + 14].reshape(2, 7)
    assert np.linalg.norm(palms[:, :2].mean(0) - lesson.box.position[:2]) < 0.06


def test_a_rows_state_holds_the_contact_that_the_chunk_before_it_reached(rng):
    columns = Demonstrations(modes=(Mode.PUT_FLOOR,)).record(0, rng).columns
    held, foreseen_held = columns["observation.state"][:, WRISTS], columns["action"][:, :, WRISTS]
    assert (held[0], held[-1], columns["done"][0], columns["done"][-1]) == (1, 0, 0, 1)
    assert foreseen_held[held.argmin() - 1].min() == 0


def test_a_mode_with_no_expert_and_options_of_both_kinds_are_refused(tmp_path):
    assert "pick-floor" in refusal("generate", "--out", tmp_path, "--demonstrate", "find")
    assert "paired" in refusal("generate", "--out", tmp_path, "--demonstrate", "all", "--motion", "diffusion")
