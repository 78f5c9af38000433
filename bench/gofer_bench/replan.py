"""A replan's stages, beside openpi-client's resize and round trip. Both servers' networks take no time.

The two take turns, with a pause between, so each starts with cold caches as it would on a robot.
"""

import argparse
import contextlib
import time
from typing import Any

import cv2
import numpy as np

from gofer_bench.processes import add_no_demo, process_rows
from gofer_bench.rows import Row, latency_rows
from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.cameras.settings import HEAD
from gofer_bridge.compiled import new_record
from gofer_bridge.errors import GoferError
from gofer_runtime import protocol
from gofer_runtime.cli import number
from gofer_runtime.client import PolicyClient
from gofer_runtime.daemon.board import SENSED, Board
from gofer_runtime.daemon.planning_loop import PlanningLoop
from gofer_runtime.daemon.settings import Limits
from gofer_runtime.daemon.timings import REPLAN_STAGES
from gofer_runtime.planning.frames import FrameIntake
from gofer_runtime.planning.kinematic import VALUES
from gofer_sdk.data.columns import IMAGE_SIZE
from gofer_sdk.evaluation.live import server_process
from gofer_sdk.tasks.navigation import INSTRUCTIONS

_PAUSE = 0.05  # s
_WARM_UP = 10
_OPENPI_SIDE = 224
_BASELINE = "openpi-client"
_STAGE_NAMES = {
    "fetch": "image fetch from the camera buffer",
    "pack": "observation packing",
    "round_trip": "server round trip",
    "decode": "output decoding",
    "transform": "world transform and kinematics",
    "merge": "reference merge, with the steps to a stand",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replans", type=number(int, 1, 10**4), default=300)
    parser.add_argument(
        "--frame",
        type=number(int, 1, 4096),
        nargs=2,
        default=(HEAD_CAMERA.width, HEAD_CAMERA.height),
        metavar=("W", "H"),
    )
    add_no_demo(parser)


def run(arguments: argparse.Namespace) -> list[Row]:
    try:
        from openpi_client import image_tools, websocket_client_policy
    except ModuleNotFoundError as error:
        raise GoferError(
            "the baseline is missing: run `pip install pillow && pip install --no-deps openpi-client`"
        ) from error

    rng, board, intake, sensed = (
        np.random.default_rng(0),
        Board(IMAGE_SIZE),
        FrameIntake(*IMAGE_SIZE),
        new_record(SENSED),
    )
    sensed["filter"]["estimate"]["orientation"][0] = 1
    intakes, resizes, trips = [], [], []
    with contextlib.ExitStack() as stack:
        ours, plain = (
            stack.enter_context(server_process(["-m", "gofer_bench.servers", kind]))[0] for kind in ("gofer", "plain")
        )
        client = stack.enter_context(contextlib.closing(PolicyClient(ours())))
        loop, peer = (
            PlanningLoop(board, client, list(INSTRUCTIONS), Limits()),
            websocket_client_policy.WebsocketClientPolicy(plain()),
        )
        for index in range(_WARM_UP + arguments.replans):
            if index == _WARM_UP:  # the first may have been dropped as late, while its kernels compiled
                warmed = len(board.replan_times)
            frame = cv2.resize(rng.integers(256, size=(47, 84, 3), dtype=np.uint8), arguments.frame)
            started = time.perf_counter()
            intake.take(time.monotonic(), frame)
            board.frames[HEAD].write(intake.frame)
            intakes.append(1000 * (time.perf_counter() - started))
            time.sleep(_PAUSE)
            sensed["filter"]["estimate"]["time"] = time.monotonic()
            board.sensed.write(sensed)
            loop.replan(INSTRUCTIONS[0])

            time.sleep(_PAUSE)
            started = time.perf_counter()
            image = image_tools.resize_with_pad(frame, _OPENPI_SIDE, _OPENPI_SIDE)
            resized = time.perf_counter()
            observation: dict[str, Any] = {
                protocol.STATE: np.zeros(VALUES, np.float32),
                protocol.PROMPT: INSTRUCTIONS[0],
            }
            peer.infer(observation | {protocol.IMAGE: image})
            resizes.append(1000 * (resized - started))
            trips.append(1000 * (time.perf_counter() - resized))

    stages = dict(zip(REPLAN_STAGES, board.replan_times.milliseconds()[warmed:].T, strict=True))
    intake_ms, resize_ms, trip_ms = (np.array(values[_WARM_UP:]) for values in (intakes, resizes, trips))
    if len(stages["fetch"]) != arguments.replans:
        raise GoferError("some replans were too late to merge: run the benchmark on idle cores")
    baselines = {
        "pack": (resize_ms, f"{_BASELINE}: resize"),
        "round_trip": (trip_ms, f"{_BASELINE}: pack and round trip"),
    }
    total = np.sum([stages[stage] for stage in _STAGE_NAMES], axis=0)
    return [
        *(
            row
            for stage, name in _STAGE_NAMES.items()
            for row in latency_rows(name, stages[stage], *baselines.get(stage, ()))
        ),
        *latency_rows("replan overhead", total, resize_ms + trip_ms, _BASELINE, headline=True),
        *latency_rows("off the path: scoring and resizing a frame on arrival", intake_ms),
        *latency_rows("replan overhead with its frame's arrival", total + intake_ms, resize_ms + trip_ms, _BASELINE),
        *process_rows(arguments),
    ]
