"""Asking a house what the robot would touch in it, and what its cameras would see."""

import math

import mujoco
import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.twin.model import SCENERY, Hands, physics_spec
from gofer_bridge.twin.poser import Poser
from gofer_sdk.houses.cameras import Fisheye
from gofer_sdk.houses.house import House
from gofer_sdk.houses.occupancy import Occupancy
from gofer_sdk.tasks.visibility import in_view


class Probe:
    """The house with the robot in it. Nothing is simulated."""

    def __init__(self, house: House, target: str) -> None:
        self.model = model = physics_spec(hands=Hands.GRIPPERS, scenery=house.spec).compile()
        self.poser, self.target = Poser(model), model.body(SCENERY + target).id
        self.data, self.is_robot = self.poser.data, model.body_rootid[model.geom_bodyid] == model.body("pelvis").id
        mujoco.mj_kinematics(model, self.data)
        self.place = self.data.xipos[self.target].copy()
        solid = ~self.is_robot & (model.geom_contype + model.geom_conaffinity > 0) & (model.geom_rbound > 0)
        self.floor = Occupancy(model, self.data, np.flatnonzero(solid))
        model.geom_group[:], self._is_house = np.where(solid, 0, 1), solid

    def touches(self, qpos: Array, parts: Array | None = None) -> bool:
        """Whether the robot, or these geoms of it, would touch the house, with its fingers open."""
        mujoco.mj_collision(self.model, self.poser.stand(qpos))
        pairs = self.data.contact.geom
        return bool(((self.is_robot if parts is None else parts)[pairs] & self._is_house[pairs[:, ::-1]]).any())

    def spot(self, camera: Fisheye, body: int, margin: float) -> Array | None:
        """Where a body is in the image and how far, as things are posed, unless it is out of view or hidden."""
        (eye, _), place = camera.pose(self.data), self.data.xipos[body]
        if not in_view(point := camera.project(self.data, place), margin):
            return None
        hit, house = np.zeros(1, np.int32), np.array([1, 0, 0, 0, 0, 0], np.uint8)
        share = mujoco.mj_ray(self.model, self.data, eye, place - eye, house, True, -1, hit)
        is_clear = not 0 <= share < 1 or self.model.body_rootid[self.model.geom_bodyid[hit[0]]] == body
        return np.r_[point, math.dist(eye, place)] if is_clear else None
