"""Antipodal grasps, for a thing that comes with none."""

import math
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from gofer_bridge.compiled import Array
from gofer_bridge.robot.description import FINGER_TRAVEL

WIDEST = 2 * (FINGER_TRAVEL[1] - FINGER_TRAVEL[0]) - 0.018  # m, which leaves room to miss by
_FRICTION_CONE = math.cos(math.radians(15))
_RAYS, _APPROACHES = 300, 16
_INSIDE = 1e-4  # m
_ALONE = np.array([0, 0, 0, 0, 0, 1], np.uint8)  # the geom group that only the thing is in


def antipodal_grasps(model: Any, data: Any, body: int, rng: np.random.Generator) -> Array:
    """Poses (n, 7) in the body's frame: between two surfaces that face away from each other, from all around."""
    own = (model.body_rootid[model.geom_bodyid] == body) & (model.geom_contype + model.geom_conaffinity > 0)
    groups, model.geom_group[:] = model.geom_group.copy(), 5 * own
    halves = model.geom_aabb[own, 3:]
    areas = (halves * np.roll(halves, 1, axis=1)).sum(axis=1)  # so that a stalk is seldom tried
    geoms = rng.choice(np.flatnonzero(own), _RAYS, p=areas / areas.sum())
    local = model.geom_aabb[geoms, :3] + model.geom_aabb[geoms, 3:] * rng.uniform(-1, 1, (_RAYS, 3))
    aims = data.geom_xpos[geoms] + np.einsum("nij,nj->ni", data.geom_xmat[geoms].reshape(-1, 3, 3), local)
    pairs = [
        _pair(model, data, aim - ray, ray)
        for aim, ray in zip(aims, Rotation.random(_RAYS, rng).apply((1, 0, 0)), strict=True)
    ]
    model.geom_group[:] = groups
    found = np.reshape([pair for pair in pairs if pair is not None], (-1, 2, 3))
    to_body = data.xmat[body].reshape(3, 3)
    centres, across = (found[:, 0] - data.xpos[body]) @ to_body, found[:, 1] @ to_body
    first = np.cross(across, rng.normal(size=across.shape))
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    angles = np.arange(_APPROACHES)[:, None, None] * math.tau / _APPROACHES
    along = np.cos(angles) * first + np.sin(angles) * np.cross(across, first)
    axes = np.stack(np.broadcast_arrays(along, across, np.cross(along, across)), -1).reshape(-1, 3, 3)
    return np.c_[np.tile(centres, (_APPROACHES, 1)), Rotation.from_matrix(axes).as_quat(scalar_first=True)]


def _pair(model: Any, data: Any, start: Array, ray: Array) -> tuple[Array, Array] | None:
    """The middle and the axis of the pinch that begins where a ray first meets the thing."""
    outward, beyond = np.zeros(3), np.zeros(3)
    if (reach := mujoco.mj_ray(model, data, start, ray, _ALONE, True, -1, None, outward)) < 0:
        return None
    near = start + reach * ray - _INSIDE * outward
    width = mujoco.mj_ray(model, data, near, -outward, _ALONE, True, -1, None, beyond)
    is_pinch = 0 < width <= WIDEST and -outward @ beyond > _FRICTION_CONE
    return (near - outward * width / 2, outward) if is_pinch else None
