"""The annotation tool, in a browser. Every tab shows the same selection and the same file."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gofer_bridge.compiled import Array
from gofer_bridge.errors import GoferError
from gofer_bridge.spatial import from_euler, quaternion_at, vector_at, yaw_of
from gofer_runtime.local_page import open_page
from gofer_sdk.scans.annotation import Annotation, Region
from gofer_sdk.scans.editing import Editor
from gofer_sdk.scans.map import WALKABLE_COLOUR, colour_of, cut_away
from gofer_sdk.scans.scene import Scene
from gofer_sdk.scans.surface import surface_points
from gofer_sdk.tasks.visibility import entry

_POINTS = 300_000
_SELECT, _ADD_BOX, _ADD_CORNER, _MOVE_CORNER, _REMOVE_CORNER = _TOOLS = (
    *("selects a box", "adds a box"),
    *("adds a corner", "moves the nearest corner", "removes the nearest corner"),
)
_NONE = "none"
_NEW_SIDE, _REACH = 0.5, 1000.0  # m: of a new box, and of a click
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = _CORNERS[[(a, b) for a, b in itertools.combinations(range(8), 2) if a ^ b in (1, 2, 4)]]


class Annotator:
    """Callbacks are coroutines, which viser runs one at a time, in order. Names go only into plain text."""

    def __init__(self, scene: Scene, port: int) -> None:
        self._editor, self._box, self._polygon = Editor(scene.folder), -1, 0
        self._shown, self._drawn = self._editor.read(), dict[str, tuple[Any, Any]]()
        self.server = open_page(port)
        self._show_scan(scene)
        self._build_panel(self.server.gui)
        self._handle = self.server.scene.add_transform_controls("/handle", 0.6, depth_test=False, visible=False)
        self._handle.on_drag_end(self._action(self._drag))
        self.server.scene.on_click()(self._action(self._click))
        self._refresh()

    def _show_scan(self, scene: Scene) -> None:
        splats = cut_away(scene.splats)
        points, rows, _ = surface_points(splats, _POINTS)
        colours = (255 * splats.colours[rows].clip(0, 1)).astype(np.uint8)
        self.server.scene.add_point_cloud("/scan", points, colours, point_size=0.025, point_shape="circle")
        reach = float(np.percentile(np.abs(points[:, :2]), 98))
        self.server.initial_camera.position, self.server.initial_camera.look_at = (
            (0, -0.5 * reach, 1.3 * reach),
            (0, 0, 0),
        )

    def _build_panel(self, gui: Any) -> None:
        self._status = gui.add_text("Status", "saved", multiline=True, disabled=True)
        self._tool = gui.add_dropdown("A click", _TOOLS)
        self._button(gui, "Undo", self._editor.undo)
        self._button(gui, "Redo", self._editor.redo)
        with gui.add_folder("Boxes"):
            self._boxes = gui.add_dropdown("Box", [_NONE])
            self._boxes.on_update(self._action(self._choose))
            self._inputs = {
                "name": gui.add_text("Name", ""),
                "support": gui.add_checkbox("Support", False, hint="A box can be put on its top."),
                "round": gui.add_checkbox("Round", False),
                "centre": gui.add_vector3("Centre", (0, 0, 0), step=0.01),
                "size": gui.add_vector3("Size", (1, 1, 1), step=0.01),
                "yaw_degrees": gui.add_number("Yaw", 0.0, step=0.1),
            }
            for key, field in self._inputs.items():
                field.on_update(self._action(functools.partial(self._enter, key), typing=key))
            self._button(gui, "Delete box", self._delete_box)
        with gui.add_folder("Walkable floor"):
            self._polygons = gui.add_dropdown("Polygon", [_NONE])
            self._polygons.on_update(self._action(self._choose))
            self._button(gui, "New polygon", self._new_polygon)
            self._button(gui, "Delete polygon", self._delete_polygon)

    def _button(self, gui: Any, label: str, act: Callable[[], None]) -> None:
        gui.add_button(label).on_click(self._action(lambda _: act()))

    def _action(self, act: Callable[[Any], None], typing: str | None = None) -> Any:
        async def run(event: Any) -> None:
            if event.client is None:  # the echo of a value that `_refresh` set
                return
            try:
                if (found := self._editor.read()) != self._shown and len(found.boxes) != len(self._shown.boxes):
                    self._box = -1  # the file was edited elsewhere, and the number may now be another box's
                act(event)
                self._refresh(typing)
                self._status.value = "saved"
            except (GoferError, OSError) as error:
                self._status.value = f"NOT saved: {error}"

        return run

    def _choose(self, _: Any) -> None:
        self._box, self._polygon = (menu.options.index(menu.value) - 1 for menu in (self._boxes, self._polygons))

    def _set(self, **values: Any) -> None:
        if self._box < 0:
            raise GoferError("select a box first")
        self._editor.edit(lambda fields: fields["boxes"][self._box].update(values))

    def _enter(self, key: str, event: Any) -> None:
        self._set(**{key: event.target.value})

    def _drag(self, _: Any) -> None:
        yaw = math.degrees(yaw_of(quaternion_at(np.array(self._handle.wxyz, float), 0)))
        self._set(centre=np.round(self._handle.position, 3).tolist(), yaw_degrees=round(yaw, 1))

    def _delete_box(self) -> None:
        self._set()
        self._editor.edit(lambda fields: fields["boxes"].pop(self._box))
        self._box = -1

    def _new_polygon(self) -> None:
        self._editor.edit(lambda fields: fields["walkable"].append([]))
        self._polygon, self._tool.value = len(self._editor.read().walkable) - 1, _ADD_CORNER

    def _delete_polygon(self) -> None:
        self._edit_corners(lambda _: None)
        self._editor.edit(lambda fields: fields["walkable"].pop(self._polygon))

    def _edit_corners(self, change: Callable[[list[Any]], object]) -> None:
        if not 0 <= self._polygon < len(self._editor.read().walkable):
            raise GoferError("select a polygon first")
        self._editor.edit(lambda fields: change(fields["walkable"][self._polygon]))

    def _click(self, event: Any) -> None:
        origin, direction, tool = np.array(event.ray_origin), np.array(event.ray_direction), self._tool.value
        if tool == _SELECT:
            self._box = _picked(self._shown, origin, direction)
            return
        if origin[2] * direction[2] >= 0:
            raise GoferError("click on the floor")
        spot = np.round(origin - direction * origin[2] / direction[2], 3)[:2].tolist()
        if tool == _ADD_BOX:
            box = {"centre": [*spot, _NEW_SIDE / 2], "size": [_NEW_SIDE] * 3}
            self._editor.edit(lambda fields: fields["boxes"].append(box))
            self._box, self._tool.value = len(self._editor.read().boxes) - 1, _SELECT
        else:
            self._edit_corners(lambda corners: _use_corner_tool(tool, corners, spot))

    def _refresh(self, typing: str | None = None) -> None:
        """The field that is being typed in is left alone, or the server's echo would eat the next letters."""
        annotation = self._shown = self._editor.read()
        boxes = [
            f"{number} {box.label or 'support' * box.support}".strip() for number, box in enumerate(annotation.boxes, 1)
        ]
        polygons = [f"{number}: {len(corners)} corners" for number, corners in enumerate(annotation.walkable, 1)]
        self._box, self._polygon = self._box if self._box < len(boxes) else -1, min(self._polygon, len(polygons) - 1)
        for menu, options, chosen in ((self._boxes, boxes, self._box), (self._polygons, polygons, self._polygon)):
            menu.options = [_NONE, *options]
            menu.value = menu.options[chosen + 1]
        box = annotation.boxes[self._box] if self._box >= 0 else None
        self._handle.visible = box is not None
        for key, field in self._inputs.items():
            field.disabled = box is None
            if box and key != typing:
                field.value = getattr(box, key)
        if box:
            self._handle.position, self._handle.wxyz = box.centre, _rotation(box)
        self._draw(annotation)

    def _draw(self, annotation: Annotation) -> None:
        """Only what has changed is sent again."""
        wanted = {
            f"/{add.__name__}{index}": (add, shape, index == chosen)
            for add, shapes, chosen in (
                (_outline, annotation.boxes, self._box),
                (_border, annotation.walkable, self._polygon),
            )
            for index, shape in enumerate(shapes)
        }
        for name in [name for name, (drawing, _) in self._drawn.items() if wanted.get(name) != drawing]:
            self._drawn.pop(name)[1].remove()
        for name, (add, shape, chosen) in wanted.items():
            if name not in self._drawn:
                self._drawn[name] = wanted[name], add(self.server.scene, name, shape, chosen)


def _outline(scene: Any, name: str, box: Any, chosen: bool) -> Any:
    edges = _EDGES * box.size
    if box.round:
        ring = np.exp(1j * np.linspace(0, math.tau, 25)) * box.size[0] / 2
        rims = [np.c_[ring.real, ring.imag, np.full(len(ring), side * box.size[2] / 2)] for side in (-1, 1)]
        edges = np.concatenate([*(np.stack([rim[:-1], rim[1:]], 1) for rim in rims), np.stack(rims, 1)[::6]])
    node = scene.add_line_segments(
        name, edges, colour_of(box), line_width=5 if chosen else 2, position=box.centre, wxyz=_rotation(box)
    )
    if box.label:
        scene.add_label(f"{name}/name", box.label, position=(0, 0, box.size[2] / 2))
    return node


def _border(scene: Any, name: str, corners: Any, chosen: bool) -> Any:
    points = np.c_[np.reshape(corners, (-1, 2)), np.full(len(corners), 0.06)]
    posts = np.stack([points, np.add(points, (0, 0, 0.12))], 1)
    sides = np.stack([points, np.roll(points, 1, axis=0)], 1)
    return scene.add_line_segments(name, np.concatenate([sides, posts]), WALKABLE_COLOUR, line_width=5 if chosen else 2)


def _rotation(box: Region) -> Any:
    return from_euler(0.0, 0.0, math.radians(box.yaw_degrees))


def _picked(annotation: Annotation, origin: Array, direction: Array) -> int:
    """The first box along a ray, or -1."""
    distances = [math.inf] * (len(annotation.boxes) + 1)
    for index, box in enumerate(annotation.boxes, 1):
        shape = np.array([*box.centre, *_rotation(box), *np.divide(box.size, 2)])
        distances[index] = entry(vector_at(origin, 0), vector_at(origin + _REACH * direction, 0), shape)
    return int(np.argmin(distances)) - 1


def _use_corner_tool(tool: str, corners: list[Any], spot: list[float]) -> None:
    points = np.reshape(corners, (-1, 2))
    distances = np.linalg.norm(points - spot, axis=1)
    if tool == _ADD_CORNER:  # into the side that it lengthens least
        detours = distances + np.roll(distances, -1) - np.linalg.norm(points - np.roll(points, -1, axis=0), axis=1)
        corners.insert(int(detours.argmin()) + 1 if len(corners) > 2 else len(corners), spot)
    elif corners:
        corners[distances.argmin() : distances.argmin() + 1] = [spot] * (tool == _MOVE_CORNER)
