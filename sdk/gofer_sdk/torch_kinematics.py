"""The G1's forward kinematics in torch, so that a loss on a hand or a foot reaches the joint angles."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_bridge.robot import description as g1
from gofer_bridge.spatial import from_euler, matrix_of

BODIES = ("pelvis", *(link.name for link in g1.LINKS), "left_sole", "right_sole", "left_palm", "right_palm")
SOLES, PALMS = slice(-4, -2), slice(-2, None)

_PARENTS = list(range(g1.JOINT_COUNT))  # of each link, as an index of `BODIES`
for _first, _parent in ((g1.RIGHT_LEG, 0), (g1.WAIST, 0), (g1.RIGHT_ARM, g1.LEFT_ARM)):
    _PARENTS[_first] = _parent
_TIPS = (
    (g1.RIGHT_LEG, g1.SOLE_IN_FOOT),
    (g1.WAIST, g1.SOLE_IN_FOOT),
    (g1.RIGHT_ARM, g1.PALM_IN_WRIST),
    (g1.JOINT_COUNT, g1.PALM_IN_WRIST),
)


class Kinematics(nn.Module):
    offsets: Tensor
    terms: Tensor

    def __init__(self) -> None:
        super().__init__()
        offsets = [link.offset for link in g1.LINKS] + [offset for _, offset in _TIPS]
        terms = []  # Rodrigues: a link's rotation against its parent is a sum of 1, sin and cos, each times a matrix
        for link in g1.LINKS:
            along, tilt = np.outer(link.axis, link.axis), matrix_of(from_euler(*link.tilt))
            terms.append(tilt @ [along, np.cross(np.eye(3), link.axis), np.eye(3) - along])
        for name, values in (("offsets", offsets), ("terms", terms)):
            self.register_buffer(name, torch.tensor(np.array(values), dtype=torch.float32), persistent=False)

    def forward(self, position: Tensor, rotation: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
        """From the pelvis (..., 3) and (..., 3, 3) and the joints (..., 29), the same for each of `BODIES`."""
        weights = torch.stack([torch.ones_like(angles), angles.sin(), angles.cos()], -1)
        local = torch.einsum("...jt,jtab->j...ab", weights, self.terms).unbind()
        positions, rotations = [position], [rotation]
        for joint, parent in enumerate(_PARENTS):
            positions.append(positions[parent] + rotations[parent] @ self.offsets[joint])
            rotations.append(rotations[parent] @ local[joint])
        for offset, (parent, _) in zip(self.offsets[g1.JOINT_COUNT :], _TIPS, strict=True):
            positions.append(positions[parent] + rotations[parent] @ offset)
            rotations.append(rotations[parent])
        return torch.stack(positions, -2), torch.stack(rotations, -3)


def to_6d(rotation: Tensor) -> Tensor:
    """The first two columns."""
    return rotation[..., :2].mT.flatten(-2)


def from_6d(values: Tensor) -> Tensor:
    x = functional.normalize(values[..., :3], dim=-1)
    z = functional.normalize(torch.linalg.cross(x, values[..., 3:]), dim=-1)
    return torch.stack([x, torch.linalg.cross(z, x), z], -1)
