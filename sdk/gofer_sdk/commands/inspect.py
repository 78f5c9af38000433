"""Describe a motion file, a bundle, a dataset, a scene, a splat file or a log."""

import argparse
import collections
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.bundle.bundle import MANIFEST, open_any_bundle
from gofer_runtime.cli import Report, as_lines, missing_extra
from gofer_runtime.control.reference import TICK
from gofer_runtime.logs.format import read_log
from gofer_sdk.commands.options import add_motion_hints, motion_hints
from gofer_sdk.motion.files import load_motion
from gofer_sdk.scans.map import draw_map
from gofer_sdk.scans.scene import PLACEMENT, Scene
from gofer_sdk.splats.files import holds_splats, load_splats
from gofer_sdk.video import write_picture


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a file or folder, or the name of a shipped bundle")
    parser.add_argument("--sheet", type=Path, metavar="FILE", help="write a dataset's contact sheet, or a scene's map")
    add_motion_hints(parser)


def run(arguments: argparse.Namespace) -> Report:
    path, sheet = arguments.path, arguments.sheet
    if (path / "meta" / "info.json").is_file():
        return as_lines(_dataset(path, sheet))
    if (path / PLACEMENT).is_file():
        scene = Scene(path)
        if sheet:
            write_picture(sheet, draw_map(scene.splats, scene.annotation()))
        return as_lines(scene.summary())
    if sheet:
        raise GoferError("--sheet needs a dataset or a scene")
    if holds_splats(path):
        splats = load_splats(path)
        size = np.ptp(np.percentile(splats.means, (1, 99), axis=0), axis=0).round(3).tolist()
        degree = math.isqrt(splats.harmonics.shape[1] + 1) - 1
        return as_lines({"kind": "splats", "splats": len(splats), "harmonics_degree": degree, "size": size})
    if path.suffix == ".mcap":
        return as_lines(_log(path))
    if path.is_file():
        motion = load_motion(path, motion_hints(arguments))
        travel = float(np.linalg.norm(np.diff(motion.qpos[:, :2], axis=0), axis=1).sum())
        timing = {"frames": len(motion.qpos), "fps": motion.fps, "seconds": len(motion.qpos) / motion.fps}
        return as_lines({"kind": "motion", "layout": motion.layout, **timing, "travel_m": travel})
    if not ((path / MANIFEST).is_file() or (SHIPPED / path / MANIFEST).is_file()):
        raise GoferError(f"{path} is not a motion file, a bundle, a scene or a LeRobot dataset")
    manifest = open_any_bundle(path).manifest.model_dump(exclude_none=True)
    shown: dict[str, Any] = {
        key: manifest[key]
        for key in ("description", "format_version", "action_space", "precision", "rate_hz", "cameras", "instructions")
        if key in manifest
    }
    return as_lines({"kind": "bundle", "role": manifest["kind"], **shown, "files": list(manifest["files"])})


def _log(path: Path) -> dict[str, Any]:
    messages = read_log(path)
    _, _, about = next(messages)
    counts = collections.Counter(topic for topic, _, _ in messages)
    return {
        "kind": "log",
        "controller": about["controller"],
        "frames": counts["/tick"],
        "fps": round(1 / TICK),
        "topics": dict(counts),
    }


def _dataset(root: Path, sheet: Path | None) -> dict[str, Any]:
    path = root / "meta" / "info.json"
    try:
        info = json.loads(path.read_bytes())
        counts = {"episodes": info["total_episodes"], "frames": info["total_frames"], "fps": info["fps"]}
        stated = {
            "kind": "dataset",
            "layout": f"LeRobot {info['codebase_version']}",
            **counts,
            "features": list(info["features"]),
        }
        if not info["codebase_version"].startswith("v3") and not sheet:
            return stated | {"lacks_for_gofer": ["the layout v3.0"]}
        try:
            from gofer_sdk.data.survey import Survey
        except ModuleNotFoundError as error:
            if sheet:
                raise
            return stated | {"statistics": missing_extra(error)}
        survey = Survey(root)
        if sheet:
            write_picture(sheet, survey.contact_sheet())
        return stated | survey.statistics()
    except (ValueError, KeyError, TypeError) as error:
        raise GoferError(f"{root} is not a sound LeRobot dataset: {error!r}") from error
