"""What the route search hands to the flow head."""

from typing import NamedTuple

MAX_SPEED = 0.55  # m/s
MAX_WAYPOINT_DISTANCE = 1.0  # m
MAX_HEADING_CHANGE = 1.5  # rad
MAX_BACKWARD_LEAN = 0.3  # rad of waist pitch


class Guidance(NamedTuple):
    """The local goal of one chunk, in the heading frame of the chunk's anchor. All zeros means standing still."""

    waypoint_x: float = 0.0  # m ahead
    waypoint_y: float = 0.0  # m to the left
    heading_change: float = 0.0  # rad
    speed_limit: float = 0.0  # m/s
    backward_lean: float = 0.0  # rad, which raises a downward-looking camera
