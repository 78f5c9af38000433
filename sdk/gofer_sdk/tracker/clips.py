"""The motion that the tracker trains on."""

from collections.abc import Sequence

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import WAIST
from gofer_runtime.control.reference import JOINTS, POSE, QPOS
from gofer_sdk.motion.box_carry import carry_reference
from gofer_sdk.motion.generated import everyday_clip, random_job, roughen, upper_body_motion, wild_clip
from gofer_sdk.motion.motion import Motion

_SPEEDS = (0.7, 0.85, 1.0, 1.15, 1.3, 1.5)


class ClipBank:
    """Poses of all clips, end to end, and how often each should be drawn."""

    def __init__(self, rng: np.random.Generator, recordings: Sequence[Motion], clips: int) -> None:
        groups = [  # the share of training, and the clips
            (0.32, [everyday_clip(rng) for _ in range(clips)]),
            (0.22, [wild_clip(rng) for _ in range(clips)]),
            (0.22, [carry_reference(random_job(rng, wide=True)) for _ in range(1 + clips // 4)]),
            (0.24, [clip for motion in recordings for clip in _variations(rng, motion)]),
        ]
        self.poses = np.vstack([clip[:, :POSE] for _, group in groups for clip in group])
        lengths = [len(clip) for _, group in groups for clip in group]
        self._ends = np.cumsum(lengths)
        self._starts = self._ends - lengths
        chances = np.array([share * len(clip) / sum(map(len, group)) for share, group in groups for clip in group])
        self._chances = chances / chances.sum()

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Rows to start from, and the rows at which their clips end."""
        clips = rng.choice(len(self._ends), count, p=self._chances)
        starts, ends = self._starts[clips], self._ends[clips]
        return rng.integers(starts, np.maximum(ends - 25, starts + 1)), ends


def _variations(rng: np.random.Generator, motion: Motion) -> list[Array]:
    clips = [version.frames(speed) for version in (motion, motion.mirrored()) for speed in _SPEEDS]
    for clip in clips[:]:
        other_arms = clip.copy()
        other_arms[:, JOINTS + WAIST : QPOS] = upper_body_motion(rng, len(clip))
        clips.append(roughen(rng, other_arms))
    return clips
