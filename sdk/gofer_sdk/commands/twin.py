"""Run the twin as a virtual G1: Unitree's DDS topics on loopback, and its head camera as an MJPEG stream.

It hangs on a virtual gantry. Type `down` or `up` and Enter to work the winch. With --camera the stream has that
camera's full resolution, which a base policy needs; without, it is the ZED 2i's at half size.
"""

import argparse
import contextlib
import http.server
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import cv2

from gofer_bridge.compiled import Array
from gofer_bridge.twin.head_camera import FRAME_PERIOD
from gofer_bridge.twin.model import Hands
from gofer_runtime.cli import Report, as_lines, number
from gofer_runtime.commands.options import add_camera
from gofer_runtime.daemon import pidfd
from gofer_runtime.daemon.channel import shared_array
from gofer_runtime.daemon.supervisor import Supervisor
from gofer_sdk.commands.options import add_assets, add_scene, add_seed
from gofer_sdk.evaluation.room_trial import RoomTrial
from gofer_sdk.evaluation.staging import trial_for
from gofer_sdk.seeds import Stream, generator
from gofer_sdk.simulated_robot import SimulatedRobot
from gofer_sdk.tasks.room_source import open_test_assets


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--instruction", help="make a room in which this can be carried out")
    parser.add_argument("--hands", choices=[hands.value for hands in Hands], default="palms")
    parser.add_argument("--variant", type=number(int, 0, 255), default=5, help="its mode_machine")
    parser.add_argument("--camera-port", type=number(int, 0, 65535), default=8090)
    for add in (add_scene, add_assets, add_camera, add_seed):
        add(parser)


def run(arguments: argparse.Namespace) -> Report:
    rng = generator(Stream.DEMO, arguments.seed)
    scan = arguments.scene and arguments.scene.room()
    trial = trial_for(
        arguments.instruction, None, rng, scan, Hands(arguments.hands), open_test_assets(arguments.assets)
    )
    if arguments.camera and isinstance(trial, RoomTrial):
        trial = replace(trial, camera=arguments.camera, image_size=(arguments.camera.width, arguments.camera.height))
    robot = SimulatedRobot(trial, rng, gantry=True, dds=True)
    robot.knobs["variant"] = arguments.variant
    with http.server.ThreadingHTTPServer(("127.0.0.1", arguments.camera_port), _stream_of(robot)) as server:
        ending = shared_array(1, bool).reshape(())
        console = pidfd.handle_of(os.getpid())
        ended = Supervisor(robot.jobs(), lambda: _EndWith(console, ending), ending).start()
        for stopping in (signal.SIGINT, signal.SIGTERM):  # a background job inherits SIGINT as ignored
            signal.signal(stopping, signal.default_int_handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print("the room has:", ", ".join(trial.contents), file=sys.stderr)
        print(f"DDS on lo; camera at http://127.0.0.1:{server.server_port}/head.mjpg", file=sys.stderr, flush=True)
        sources = [ended, sys.stdin.fileno()]
        with contextlib.suppress(KeyboardInterrupt):
            while ended not in select.select(sources, [], [])[0]:
                words = os.read(sys.stdin.fileno(), 1024).split() or [b""]
                sources = sources if words != [b""] or sys.stdin.isatty() else [ended]
                robot.knobs["hoisting"] = {b"up": True, b"down": False}.get(words[-1], robot.knobs["hoisting"])
        ending[()] = True
        select.select([ended], [], [])
    truth = robot.observed.latest()["truth"]
    return as_lines({"fell": bool(truth["fell"]), "hit": bool(truth["hit"]), "position": truth["qpos"][:3].tolist()})


class _EndWith:
    def __init__(self, console: int, ending: Array) -> None:
        self._console, self._ending = console, ending

    def sources(self) -> list[int]:
        return [self._console]

    def attend(self, ready: Sequence[object]) -> None:
        self._ending[()] |= self._console in ready

    def close(self) -> None:
        pass


def _stream_of(robot: SimulatedRobot) -> type[http.server.BaseHTTPRequestHandler]:
    class Stream(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            seen = 0
            with contextlib.suppress(OSError):
                while True:
                    while robot.pictures.count == seen:
                        time.sleep(FRAME_PERIOD / 10)
                    seen = robot.pictures.count
                    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(robot.pictures.latest()["pixels"], cv2.COLOR_RGB2BGR))
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                        % (len(jpeg), jpeg.tobytes())
                    )

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    return Stream
