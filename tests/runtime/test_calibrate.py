import io
from dataclasses import replace

import numpy as np
import pytest

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras import mounting
from gofer_bridge.robot.kinematics import link_poses
from gofer_bridge.scene import Shape, Solid
from gofer_bridge.twin.head_camera import TwinCamera
from gofer_bridge.twin.twin import Twin
from gofer_runtime.commands import calibrate
from gofer_runtime.control.reference import QPOS
from gofer_sdk.evaluation.lockstep import Lockstep
from gofer_sdk.evaluation.tracking import play
from gofer_sdk.motion.generated import steady_clip
from gofer_sdk.scenes.renderer import RoomRenderer
from gofer_sdk.scenes.room import Finish, empty_room
from support import gofer, refusal, write_video


def test_the_mounting_is_found_from_the_target_on_the_twin(tracker, rng, tmp_path, monkeypatch):
    """The twin stands under the tracker, and its pose is known only from its noisy sensors."""
    frames, room = steady_clip((0, 0, 0))[:100], empty_room(rng)
    play(lockstep := Lockstep(Twin(frames[0, :QPOS], rng), tracker), frames)
    truth, estimate = lockstep.twin.truth, lockstep.estimate
    renderer = RoomRenderer((672, 376), polished=True)
    crooked = replace(HEAD_CAMERA, position=(0.12, 0.04, 0.44), tilt=tuple(np.radians([2, 39, -3])))
    ankles = np.mean([link_poses(truth["qpos"])[f"{side}_ankle_roll"][0] for side in ("left", "right")], axis=0)
    places = iter(mounting.PLACES)

    class Operator(io.StringIO):
        def readline(self):
            x, y = np.add(next(places), (ankles[0] + 0.135, ankles[1]))
            paper = Solid(Shape.BOX, (0.1485, 0.21, 0.0002), (x, y, 0.0)), Finish((1, 1, 1), 0)
            size, ink = (mounting.SQUARE / 2, mounting.SQUARE / 2, 0.0006), Finish((0.05, 0.05, 0.05), 0)
            squares = [
                (Solid(Shape.BOX, size, (x + ahead, y + left, 0.0)), ink) for ahead, left in mounting.dark_squares()
            ]
            renderer.show(replace(room, decorations=[paper, *squares]), camera=crooked)
            image = TwinCamera(renderer, rng).expose(truth["qpos"], truth["qvel"])
            write_video(tmp_path / "head.mp4", [image] * 16, 100, crf="10")
            return "\n"

    status = {
        "position": estimate["position"],
        "orientation": estimate["orientation"],
        "joints": lockstep.twin.state["joints"],
    }
    monkeypatch.setattr(calibrate, "ask", lambda *_: status)
    monkeypatch.setattr("sys.stdin", Operator())
    (tmp_path / "cameras.toml").write_text('[head]\nsource = "head.mp4"\nmatches_bundle = true\n')
    found = gofer("calibrate", "mounting", "--cameras", tmp_path / "cameras.toml")
    assert found["tilt_degrees"] == pytest.approx((2, 39, -3), abs=1)
    assert found["position"] == pytest.approx((0.12, 0.04, 0.44), abs=0.02)


def test_the_target_is_never_written_over_another_file(tmp_path):
    gofer("calibrate", "target", "--out", tmp_path / "t.svg")
    assert "exists" in refusal("calibrate", "target", "--out", tmp_path / "t.svg")
