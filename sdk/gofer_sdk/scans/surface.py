"""Points on the surfaces that splats stand for. Their centres alone would miss a bare floor, which needs few splats."""

import numpy as np

from gofer_bridge.compiled import Array
from gofer_sdk.splats.splats import Splats

_MAX_SCALE_PERCENTILE = 99.0  # wider splats are haze or sky


def surface_points(splats: Splats, count: int, max_scale: float = np.inf) -> tuple[Array, Array, float]:
    """Samples `count` points in proportion to the opaque area of `splats`.

    Standard deviations are clipped to `max_scale`, so that a few very large splats cannot take most of the points.
    Returns the points (count, 3), the index of each point's splat (count,), and the area that a point represents.
    """
    rng = np.random.default_rng(0)
    max_scale = min(max_scale, float(np.percentile(splats.scales.max(axis=1), _MAX_SCALE_PERCENTILE)))
    scales = np.minimum(splats.scales, max_scale)
    areas = (2 * np.pi * splats.opacities * scales.prod(axis=1, dtype=float) / scales.min(axis=1)).cumsum()
    rows = np.searchsorted(areas, (np.arange(count) + 0.5) * areas[-1] / count)
    chosen = splats[rows]
    offsets = rng.standard_normal((count, 3), np.float32).clip(-1.5, 1.5) * scales[rows]
    return chosen.means + np.einsum("nab,nb->na", chosen.axes(), offsets), rows, float(areas[-1] / count)
