"""What a row holds, in either kind of dataset."""

from gofer_bridge.robot.description import JOINT_NAMES
from gofer_runtime.planning.kinematic import VALUE_NAMES, VALUES
from gofer_runtime.planning.progress import PROGRESS_NAMES
from gofer_sdk.scenes.furniture import KINDS, OBSTACLE

ROWS_PER_SECOND = 2  # on average
IMAGE, WRIST_IMAGE = "observation.images.head", "observation.images.wrist"
IMAGE_SIZE = (224, 128)

POSE_NAMES = ["x", "y", "z", "qw", "qx", "qy", "qz"]
QPOS_NAMES = [*POSE_NAMES, *JOINT_NAMES]
Features = dict[str, tuple[tuple[int, ...], list[str] | None]]
"""The shape of each float32 column, and the names of its values."""
OBSERVED: Features = {
    "observation.image_age": ((1,), None),
    "observation.progress": ((len(PROGRESS_NAMES),), list(PROGRESS_NAMES)),
}

BOX = "box"
CLASSES = (*KINDS, OBSTACLE)
SIGHTING_NAMES = ("seen", "image_x", "image_y", "bearing", "distance", "gap")
APPROACH_NAMES = ("known", "x", "y", "yaw", "top", "half_depth", "half_width", "half_height", "beneath")
"""The middle of a box's near face, or the nearest edge of a support, and the heading into it, against the robot.
The last four are a box's alone; `beneath` is the height of what it is on or over."""

SPOTTING_NAMES = ("seen", "image_x", "image_y", "distance")
"""Of the nearest thing of one kind, in one of FetchMan's cameras."""
SITUATION_NAMES = (
    *(f"{part}_{axis}" for part in ("target", "target_from_gripper", "grasp_from_gripper") for axis in "xyz"),
    *("stance_x", "stance_y", "stance_yaw", "way_x", "way_y", "held", "risen"),
)
"""What FetchMan's expert acts on, against the robot's heading and the floor between its feet."""


def features(classes: int, action: tuple[int, ...]) -> Features:
    """Of VLK's datasets. An action is a frame, or a chunk of them."""
    return {
        "observation.state": ((VALUES,), list(VALUE_NAMES)),
        **OBSERVED,
        "action": (action, list(VALUE_NAMES) if len(action) == 1 else None),
        "done": ((1,), None),
        "sightings": ((classes, len(SIGHTING_NAMES)), None),
        "approaches": ((classes, len(APPROACH_NAMES)), None),
    }
