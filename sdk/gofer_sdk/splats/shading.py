"""Light on top of the light that is baked into splats."""

from dataclasses import dataclass

from gofer_bridge.spatial import Vector


@dataclass(frozen=True)
class Shading:
    """A colour is multiplied by ambient + direct * max(normal . toward_light, 0), as a mesh's is.

    A splat that is not flat has no normal, and gets half the direct light.
    """

    toward_light: Vector
    direct: float
    ambient: float


UNLIT = Shading((0.0, 0.0, 1.0), 0.0, 1.0)
