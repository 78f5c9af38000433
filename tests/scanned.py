"""Scans whose truth is known: generated rooms, as splats."""

import numpy as np
from scipy.spatial.transform import Rotation

from gofer_bridge.scene import Shape, Solid
from gofer_sdk.splats.splats import Splats


def splats_of(room, ceiling=True, spacing=0.04):
    """A disc every so often on each solid, on the floor and perhaps the ceiling. Round solids stay round."""
    slabs = [(Solid(Shape.BOX, (*room.half_size, 0.001), (0, 0, z)), room.floor) for z in (0, 2.4)[: 1 + ceiling]]
    means, rotations, colours = [], [], []
    for solid, finish in slabs + room.walls + room.furniture:
        turn, half = Rotation.from_quat(solid.rotation, scalar_first=True), np.array(solid.half_size)
        for axis, side in ((axis, side) for axis in range(3) for side in (-1, 1)):
            steps = [np.linspace(-1, 1, 2 * max(round(2 * size / spacing), 1) + 1)[1::2] for size in half]
            steps[axis] = [side]
            unit = np.stack(np.meshgrid(*steps), -1).reshape(-1, 3)
            bent = {Shape.BOX: 0, Shape.CYLINDER: 2, Shape.ELLIPSOID: 3}[solid.shape]
            if bent:
                length = np.linalg.norm(unit[:, :bent], axis=1, keepdims=True) + 1e-9
                unit[:, :bent] *= np.abs(unit[:, :bent]).max(axis=1, keepdims=True) / length
            points = turn.apply(unit * half) + solid.position
            inward = turn.apply(side * np.eye(3)[axis]) @ (np.array([0, 0, 1.2]) - solid.position) > 0.5
            if half.max() < 2 or inward:  # a scan sees one side of a wall
                facing = turn * Rotation.align_vectors([np.eye(3)[axis]], [(0, 0, 1)])[0]
                means.append(points)
                rotations.append(np.tile(facing.as_quat(scalar_first=True), (len(points), 1)))
                colours.append(np.outer(0.8 + 0.2 * np.sign(np.sin(6 * points + 1).prod(axis=1)), finish.colour))
    means, rotations, colours = (np.vstack(part).astype(np.float32) for part in (means, rotations, colours))
    scales = np.tile(np.float32([0.6, 0.6, 0.05]) * spacing, (len(means), 1))
    return Splats(means, scales, rotations, np.full(len(means), 0.9, "f4"), colours, np.zeros((len(means), 0, 3), "f4"))
