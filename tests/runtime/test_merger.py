import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import new_record
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import CONTACTS, JOINTS, PALMS, POSE, QPOS, REFERENCE, SOLES, TICK
from gofer_runtime.planning import kinematic
from gofer_runtime.planning.merger import OVERLAP, Merger, Verdict, join, still_reference
from support import chunk_of, estimate_at, walk, walking_chunk, yaws


def planned(merger):
    return merger.reference["frames"][: merger.reference["planned"]]


def merge(merger, chunk, estimate, latency=0.06):
    merger.set_anchor(estimate)
    return merger.merge(chunk, estimate["time"] + latency)


def test_a_frame_holds_vlks_70_values_and_decodes_to_the_same_pose(rng):
    poses = np.zeros((3, POSE))
    poses[:, :3], poses[:, JOINTS:QPOS] = ((1, 1, 0.7), (1, 1.02, 0.71), (0.9, 1, 0.6)), rng.uniform(-3, 3, (3, 29))
    euler = (0, 0, np.pi / 2), (0.1, 0.2, np.pi / 2 + 0.03), (-0.3, 0.9, -3)
    poses[:, 3:7], poses[1, CONTACTS] = Rotation.from_euler("xyz", euler).as_quat(scalar_first=True), 1
    values, tilt = chunk_of(poses), Rotation.from_euler("xyz", (0.1, 0.2, 0)).as_matrix()
    joints = poses[1, JOINTS:QPOS]
    assert values[0] == pytest.approx(
        [0.02, 0, 0.03, 0.71, *tilt[:, 0], *tilt[:, 1], *np.sin(joints), *np.cos(joints), 1, 0]
    )

    decoded = np.vstack([poses[0], np.zeros((2, POSE))])
    kinematic.decode(values, decoded)
    decoded[:, 3:7] *= np.sign((decoded[:, 3:7] * poses[:, 3:7]).sum(axis=1, keepdims=True))
    assert decoded == pytest.approx(poses)


def test_a_chunk_fades_in_over_ten_frames_and_is_resampled_to_50_hz():
    merger, frames = Merger(), walk((0.5, 0, 0), 31, 1 / 30)
    standing = merger.reference["frames"][0].copy()
    assert merge(merger, chunk_of(frames), estimate_at(10.0), latency=0.101) == Verdict.MERGED
    result, times = planned(merger), np.arange(5, 51) * TICK
    assert merger.reference["first_tick"] == 505
    assert result[0] == pytest.approx(standing)
    for column in (0, 1, JOINTS + 3):
        expected = np.interp(times, np.arange(31) / 30, frames[:, column])
        assert result[17:, column] == pytest.approx(expected[17:], abs=1e-9)
        assert result[8, column] == pytest.approx((standing[column] + expected[8]) / 2, abs=0.04 * abs(expected[8]))
    assert result[-1, SOLES : PALMS + 14] == pytest.approx(frames[-1, SOLES : PALMS + 14], abs=1e-6)


def test_fault_2_chunks_that_hold_one_pose_give_a_constant_reference():
    gait = gaits.standing_gait()
    gait["height"], gait["tilt"], gait["upper_body"] = 0.72, (0.02, 0.1), gait["upper_body"] + 0.2
    frame = gaits.current_frame(gait)
    merger, chunk = Merger(), chunk_of(np.tile(frame, (31, 1)))
    for index in range(5):
        assert merge(merger, chunk, estimate_at(0.555 * index)) == Verdict.MERGED
        if index:
            assert np.abs(planned(merger)[:, 2:POSE] - frame[2:POSE]).max() < 1e-9
            assert np.abs(planned(merger)[:, :2]).max() < 1e-9


@pytest.mark.parametrize("latency", [0.0, 0.2, 0.5])
def test_fault_4_a_chunk_stays_anchored_at_its_observation(latency):
    merger, estimate = Merger(), estimate_at(3.0, 0.1, 0.2, np.pi / 2)
    merger.set_anchor(estimate)
    estimate["time"], estimate["position"] = 3.0 + latency, (5, 5, 0.76)  # the robot moves on
    frames = walk((0.5, 0, 0), 31, 1 / 30)
    merger.merge(chunk_of(frames), 3.0 + latency)
    assert merger.reference["first_tick"] + merger.reference["planned"] - 1 == 200
    assert planned(merger)[-1, :2] == pytest.approx((0.1 - frames[-1, 1], 0.2 + frames[-1, 0]))


def test_fault_6_the_reference_is_continuous_as_yaw_crosses_180_degrees():
    frames = walk((0, 0, 1.0), 200, 1 / 30)
    merger, followed = Merger(), []
    for start in range(0, 160, 15):
        merge(
            merger,
            chunk_of(frames[start : start + 31]),
            estimate_at(start / 30, *frames[start, :2], yaws(frames[start])[0]),
            0.001,
        )
        followed.append(planned(merger)[:25].copy())
    followed = np.vstack(followed)
    assert yaws(followed)[-1] > np.pi + 1
    assert np.abs(np.diff(yaws(followed))).max() < 1.05 * TICK
    assert np.abs(np.diff(followed[:, 3:7], axis=0)).max() < 0.02


def test_fault_6_a_quaternion_that_changes_sign_changes_nothing():
    frames = walk((0, 0, 1.0), 31, 1 / 30)
    flipped, results = frames.copy(), [new_record(REFERENCE), new_record(REFERENCE)]
    flipped[3::2, 3:7] *= -1
    for poses, result in zip((frames, flipped), results, strict=True):
        join(still_reference(frames[0]), poses, 30.0, 0.0, 0, OVERLAP, result)
    assert results[1]["frames"] == pytest.approx(results[0]["frames"], abs=1e-12)


def spoil(row, columns, values):
    chunk = walking_chunk()
    chunk[row, columns] = values
    return chunk


@pytest.mark.parametrize(
    ("chunk", "verdict"),
    [
        (spoil(29, 69, np.nan), Verdict.NOT_FINITE),
        (spoil(3, 0, np.inf), Verdict.NOT_FINITE),
        (spoil(slice(12, None), [25, 54], (np.sin(2.15), np.cos(2.15))), Verdict.JOINT_JUMPS),
        (spoil(slice(None), [25, 54], (np.sin(2.15), np.cos(2.15))), Verdict.JOINT_JUMPS),
        (spoil(0, 0, 3.0), Verdict.ROOT_JUMPS),
        (spoil(slice(None), 0, 0.099), Verdict.ROOT_JUMPS),
        (spoil(slice(None), slice(4, 10), 0), Verdict.ROOT_JUMPS),
        (spoil(slice(None), 3, np.linspace(0.76, 1.5, 30)), Verdict.ROOT_OUT_OF_RANGE),
    ],
)
def test_fault_7_a_bad_chunk_is_rejected_and_leaves_the_reference_alone(chunk, verdict):
    merger = Merger()
    before = merger.reference.tobytes()
    assert merge(merger, chunk, estimate_at(0.0)) == verdict
    assert merger.reference.tobytes() == before


def test_every_reference_ends_in_a_stand():
    merger = Merger()
    merge(merger, walking_chunk(), estimate_at(0.0))
    for _ in ("as planned", "cut short"):
        last = merger.reference["frames"][merger.reference["length"] - 2 :][:2]
        assert last[:, [SOLES + 2, SOLES + 9]] == pytest.approx(0, abs=1e-3)
        assert np.abs(last[1] - last[0]).max() < 2e-3
        merger.cut_short(0.5)


def test_a_chunk_over_the_speed_cap_is_rejected():
    assert merge(Merger(top_speed=0.3), walking_chunk(), estimate_at(0.0)) == Verdict.TOO_FAST
    assert merge(Merger(), spoil(slice(None), 0, 1.2 / 30), estimate_at(0.0)) == Verdict.TOO_FAST
