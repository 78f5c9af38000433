import os
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gofer_bridge.errors import GoferError
from gofer_bridge.robot.description import JOINT_NAMES
from gofer_runtime.control import gait as gaits
from gofer_runtime.control.reference import SOLES
from gofer_sdk.motion.files import Hints, load_motion
from support import gofer, refusal, walk

FRAMES = walk((0.5, 0, 0.4), 90, 1 / 30, gaits.standing_gait(1.0, 2.0, 0.7))
QPOS = FRAMES[:, :36]
XYZW = QPOS[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 36)]]
ISAAC = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26, 20, 27, 21, 28]
ANKLES = [
    FRAMES[:, i : i + 3] - Rotation.from_quat(FRAMES[:, i + 3 : i + 7], scalar_first=True).apply((0.035, 0, -0.035))
    for i in (SOLES, SOLES + 7)
]
BODIES = {
    "fps": [30],
    "body_pos_w": np.stack([QPOS[:, :3], *ANKLES], 1),
    "body_quat_w": np.stack([QPOS[:, 3:7]] * 3, 1),
}


def bones(path, suffix):
    root = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "XYZ"]
    euler = Rotation.from_quat(XYZW[:, 3:7]).as_euler("xyz", degrees=True)
    table = np.c_[np.arange(len(QPOS)), 100 * QPOS[:, :3], euler, np.degrees(QPOS[:, 7:])]
    np.savetxt(
        path,
        table,
        delimiter=",",
        header=",".join(["Frame", *root, *(name + suffix for name in JOINT_NAMES)]),
        comments="",
    )


def gmr(path, protocol):
    fields = {"fps": np.float64(30), "root_pos": QPOS[:, :3], "root_rot": XYZW[:, 3:7], "dof_pos": QPOS[:, 7:].copy()}
    path.write_bytes(pickle.dumps(fields, protocol))


WRITERS = {
    "lafan1.csv": lambda path: np.savetxt(path, XYZW, delimiter=","),
    "kimodo.csv": lambda path: np.savetxt(path, QPOS, delimiter=","),
    "bones.csv": lambda path: bones(path, ""),
    "bones dof.CSV": lambda path: bones(path, "_dof"),
    "gmr2.pkl": lambda path: gmr(path, 2),
    "gmr5.pkl": lambda path: gmr(path, 5),
    "omni.npz": lambda path: np.savez(path, fps=30, qpos=np.c_[QPOS[:, 3:7], QPOS[:, :3], QPOS[:, 7:], QPOS[:, :7]]),
    "holosoma.npz": lambda path: np.savez(
        path, fps=[30], joint_pos=np.c_[QPOS[:, :7], QPOS[:, :6:-1]], joint_names=JOINT_NAMES[::-1]
    ),
    "mimic-sdk.npz": lambda path: np.savez(path, joint_pos=QPOS[:, 7:], **BODIES),
    "mimic-isaac.npz": lambda path: np.savez(path, joint_pos=QPOS[:, 7:][:, ISAAC], **BODIES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_gives_the_same_motion_with_no_flags(name, tmp_path):
    WRITERS[name](tmp_path / name)
    motion = load_motion(tmp_path / name)
    assert motion.qpos == pytest.approx(QPOS, abs=1e-4)
    assert motion.fps == (120 if "bones" in name else 30)


@pytest.mark.parametrize("yaw", np.radians([0, 90, 180, -90]))
@pytest.mark.parametrize("order", [[3, 4, 5, 6], [4, 5, 6, 3]])
def test_quaternion_order_is_found_even_when_both_readings_are_upright(tmp_path, yaw, order):
    qpos = walk((0.5, 0, 0), 90, 1 / 30, gaits.standing_gait(0.0, 0.0, yaw))[:, :36]
    np.savetxt(tmp_path / "a.csv", np.c_[qpos[:, :3], qpos[:, order], qpos[:, 7:]], delimiter=",")
    assert load_motion(tmp_path / "a.csv").qpos == pytest.approx(qpos, abs=1e-4)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", ",\n\n"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
    ],
    ids=["windows", "blank lines", "spaces", "tabs", "decimal commas"],
)
@pytest.mark.parametrize("name", ["lafan1.csv", "bones.csv"])
def test_a_csv_as_people_save_it_reads_the_same(name, resave, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(resave(path.read_text()).encode())
    assert load_motion(path).qpos == pytest.approx(QPOS, abs=1e-4)


def test_what_the_contents_cannot_settle_names_the_flag(tmp_path):
    standing = walk((0, 0, 0), 30, 1 / 30, gaits.standing_gait(yaw=np.pi))[:, :36]
    np.savetxt(tmp_path / "a.csv", standing, delimiter=",")
    assert "--quaternion" in refusal("inspect", tmp_path / "a.csv")
    assert load_motion(tmp_path / "a.csv", Hints(quaternion="wxyz")).qpos == pytest.approx(standing, abs=1e-4)

    np.savez(
        tmp_path / "b.npz",
        joint_pos=QPOS[:, 7:][:, ISAAC],
        **{key: np.array(value)[..., :1, :] for key, value in BODIES.items() if key != "fps"},
    )
    assert "--fps" in refusal("inspect", tmp_path / "b.npz")
    assert "--joint-order" in refusal("inspect", tmp_path / "b.npz", "--fps", 30)
    assert load_motion(tmp_path / "b.npz", Hints(fps=30, joint_order="isaac")).qpos == pytest.approx(QPOS, abs=1e-4)


def test_a_glitch_frame_a_floating_clip_and_joints_past_their_limits_are_mended(tmp_path):
    qpos = QPOS.copy()
    qpos[:, 2] += 0.05
    qpos[0, 2], qpos[40, 7 + 13] = 1.83, 0.62
    np.savetxt(tmp_path / "a.csv", qpos, delimiter=",")
    motion = load_motion(tmp_path / "a.csv")
    assert motion.qpos[:, 2] == pytest.approx(QPOS[:, 2], abs=0.002)
    assert motion.qpos[40, 7 + 13] == 0.52


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_file_can_run_code(tmp_path):
    payload = Payload(str(tmp_path / "ran"))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"fps": payload}))
    with pytest.raises(GoferError, match="could run code"):
        load_motion(tmp_path / "a.pkl")
    np.savez(tmp_path / "b.npz", joint_pos=QPOS[:, 7:], joint_names=np.array([payload]), **BODIES)
    assert load_motion(tmp_path / "b.npz").qpos == pytest.approx(QPOS, abs=1e-4)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 10, 777])
def test_a_file_that_was_cut_off_is_refused_in_one_line(name, kept, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    assert name in refusal("track", path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (QPOS[:, :30], "line 1 has 30 values where 36"),
        (np.c_[QPOS[:, :7], np.degrees(QPOS[:, 7:])], "radians"),
        (np.c_[100 * QPOS[:, :3], QPOS[:, 3:]], "metres"),
        (np.where(np.arange(90)[:, None] == 7, np.nan, QPOS), "frame 7 has a value that is not a finite number"),
    ],
)
def test_a_table_that_is_not_a_g1_motion_says_why(table, message, tmp_path):
    np.savetxt(tmp_path / "a.csv", table, delimiter=",")
    assert message in refusal("inspect", tmp_path / "a.csv")


def test_a_spreadsheets_error_is_not_skipped_as_a_comment(tmp_path):
    np.savetxt(path := tmp_path / "a.csv", QPOS, delimiter=",", header="a comment", footer="#REF!" + ",0" * 35)
    path.write_text(path.read_text().replace("# #", "#"))
    assert "line 92 must hold only numbers" in refusal("inspect", path)


def test_a_clip_is_tracked_and_one_that_cannot_be_followed_ends_in_a_reported_fall(tmp_path):
    WRITERS["lafan1.csv"](tmp_path / "walk.csv")
    report = gofer("track", tmp_path / "walk.csv")
    assert report == pytest.approx(
        {"fell": False, "seconds": 3, "root_error_m": 0, "palm_error_m": 0, "joint_error_rad": 0}, abs=0.07
    )

    somersault = np.tile(QPOS[0], (300, 1))
    somersault[:, 3:7] = Rotation.from_rotvec(np.outer(np.arange(300) / 10, (0, 1, 0))).as_quat(scalar_first=True)
    np.savetxt(tmp_path / "flip.csv", somersault, delimiter=",")
    report = gofer("track", tmp_path / "flip.csv", "--quaternion", "wxyz")
    assert report["fell"]
    assert report["seconds"] < 9


def test_every_real_file_loads_with_no_flags_and_stands_on_the_floor(shared):
    paths = sorted((shared / "data/motions").glob("*/*"))
    assert len(paths) >= 14
    for path in paths:
        lower_sole = load_motion(path).frames()[:, [SOLES + 2, SOLES + 9]].min(axis=1)
        assert np.percentile(np.abs(lower_sole), 95) < 0.04, path.name
    report = gofer("inspect", shared / "data/motions/test/walk1_subject1.csv")
    assert (report["kind"], report["layout"], report["frames"], report["fps"]) == ("motion", "LAFAN1 CSV", 7840, 30)
