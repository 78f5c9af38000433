"""Generate a LeRobot v3 dataset: experts' demonstrations, VLK's paired trajectories, or FetchMan's episodes.

Run it again to resume, or with more --episodes to extend the dataset.
"""

import argparse
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gofer_bridge.camera import HEAD_CAMERA
from gofer_bridge.errors import GoferError
from gofer_runtime.bundle.bundle import Bundle
from gofer_runtime.bundle.manifest import ControllerManifest
from gofer_runtime.cli import Report, number
from gofer_runtime.commands.options import add_camera, add_controller, open_controller
from gofer_sdk.commands.options import add_assets, add_houses, add_ray, add_scene, add_seed, add_workers
from gofer_sdk.data.demonstrations import Demonstrations
from gofer_sdk.data.fetches import Fetches
from gofer_sdk.data.generation import generate
from gofer_sdk.data.recipe import Recipe
from gofer_sdk.data.synthesis import Synthesiser
from gofer_sdk.data.trajectories import Trajectories
from gofer_sdk.data.world import World
from gofer_sdk.experts.lessons import TAUGHT
from gofer_sdk.houses.supply import open_supply
from gofer_sdk.motion.sources import PLANNER, open_source
from gofer_sdk.scenes.assets import AssetLibrary
from gofer_sdk.scenes.randomisation import Randomisation
from gofer_sdk.tasks.modes import Mode, check_possible

_PAIRED = ("modes", "motion", "image_every", "no_rehearsal")
_VLK = ("scene", "randomise", "demonstrate", "camera", *_PAIRED)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the dataset's folder")
    parser.add_argument("--episodes", type=number(int, 1, 10**8), default=9000, help="in all (default: %(default)s)")
    for add in (add_scene, add_assets, add_camera, add_seed, add_workers, add_ray):
        add(parser)
    parser.add_argument(
        "--randomise",
        type=Randomisation,
        choices=Randomisation,
        help="default: all, if paired, in a scene or with --assets",
    )
    parser.add_argument(
        "--demonstrate", type=_modes_of(TAUGHT), metavar="MODES", help=f"`all`, or some of {','.join(TAUGHT)}"
    )
    parser.add_argument(
        "--image-size",
        type=_even,
        nargs=2,
        metavar=("WIDTH", "HEIGHT"),
        help="default: 224 128; 224 224 for paired trajectories; 192 112 with --fetch",
    )
    paired = parser.add_argument_group("paired trajectories, which any of these asks for, as --scene alone does")
    paired.add_argument("--modes", type=_modes_of(tuple(Mode)), help=f"`all`, or some of {','.join(Mode)}")
    paired.add_argument("--motion", help="`planner` (the default), `diffusion`, or a folder from `gofer train motion`")
    paired.add_argument("--image-every", type=number(int, 1, 10), help="draw one frame in this many (default: 1)")
    paired.add_argument("--no-rehearsal", action="store_true", help="keep trajectories without trying them in physics")
    add_houses(parser.add_argument_group("FetchMan's episodes"))
    add_controller(parser)


def run(arguments: argparse.Namespace) -> Report:
    assets = AssetLibrary(arguments.assets) if arguments.assets else None
    if assets:
        assets.check_files()
    skipped_names: dict[str, list[str]] = {}
    recipe: Recipe
    if arguments.fetch or arguments.houses:
        recipe = _fetches(arguments, assets)
    else:
        recipe, skipped_names = _for_vlk(arguments, assets)
    for mode, names in skipped_names.items():
        print(
            f"{mode} gets no episodes for {', '.join(names)}: it needs a start on open floor, within 4 m, from which "
            "exactly one object of the name is seen and can be reached",
            file=sys.stderr,
        )
    episodes, frames = generate(
        arguments.out, recipe, arguments.episodes, arguments.seed, arguments.workers, arguments.ray
    )
    data = {"path": str(arguments.out), "episodes": episodes, "frames": frames, "skipped_names": skipped_names}
    return Report(data, f"{arguments.out} holds {episodes} episodes, {frames} frames")


def _fetches(arguments: argparse.Namespace, assets: AssetLibrary | None) -> Fetches:
    for option in _given(arguments, _VLK):
        raise GoferError(f"{option} is for VLK's data: leave it out, or leave out --fetch and --houses")
    houses = open_supply(arguments.fetch or "all", arguments.houses, assets)
    controller, fingerprint = _controller(arguments)
    origins = {"houses": houses.loaded and houses.loaded.fingerprint(), "controller": fingerprint}
    if assets:
        origins["assets"] = assets.fingerprint
    width, height = arguments.image_size or Fetches.image_size
    return Fetches(houses=houses, controller=controller, image_size=(width, height), origins=origins)


def _for_vlk(arguments: argparse.Namespace, assets: AssetLibrary | None) -> tuple[Recipe, dict[str, list[str]]]:
    """Returns the recipe, and for each mode the scene's names for which it has no start."""
    if (paired := _given(arguments, _PAIRED)) and arguments.demonstrate:
        raise GoferError(f"{paired[0]} is for paired trajectories: leave it or --demonstrate out")
    is_paired = bool(paired or (arguments.scene and not arguments.demonstrate))
    modes = arguments.modes or arguments.demonstrate or (tuple(Mode) if is_paired else TAUGHT)
    scan = arguments.scene and arguments.scene.room()
    for mode in modes if scan else ():
        check_possible(mode, scan)
    origins = {"scene": arguments.scene and arguments.scene.fingerprint()}
    whole_world = World(scan=scan, assets=assets, camera=arguments.camera or HEAD_CAMERA)
    world = whole_world.probe_subjects(modes, walks_straight=not is_paired)
    skipped_names = {}
    for mode, subjects in world.subjects.items():
        if names := [name for name in whole_world.list_names(mode) if name not in subjects]:
            skipped_names[str(mode)] = names
    if is_paired:
        return _trajectories(arguments, modes, world, origins), skipped_names
    looks = arguments.randomise or (None if world.is_plain else Randomisation.ALL)
    width, height = arguments.image_size or Demonstrations.image_size
    recipe = Demonstrations(modes=modes, world=world, image_size=(width, height), randomisation=looks, origins=origins)
    return recipe, skipped_names


def _trajectories(
    arguments: argparse.Namespace,
    modes: tuple[Mode, ...],
    world: World,
    origins: dict[str, Any],
) -> Trajectories:
    controller, origins["controller"] = _controller(arguments)
    source, origins["motion"] = open_source(arguments.motion or PLANNER, world.list_instructions(modes))
    width, height = arguments.image_size or Trajectories.image_size
    return Trajectories(
        modes=modes,
        world=world,
        synthesiser=Synthesiser(world.scan, source, controller, not arguments.no_rehearsal),
        image_every=arguments.image_every or 1,
        image_size=(width, height),
        randomisation=arguments.randomise or Randomisation.ALL,
        origins=origins,
    )


def _controller(arguments: argparse.Namespace) -> tuple[Bundle[ControllerManifest], str]:
    controller = open_controller(arguments.controller, arguments.weights)
    return controller, hashlib.sha256(controller.manifest.model_dump_json().encode()).hexdigest()[:16]


def _given(arguments: argparse.Namespace, options: tuple[str, ...]) -> list[str]:
    return [f"--{option.replace('_', '-')}" for option in options if getattr(arguments, option)]


def _modes_of(choices: tuple[Mode, ...]) -> Callable[[str], tuple[Mode, ...]]:
    def parse(text: str) -> tuple[Mode, ...]:
        names = choices if text == "all" else text.replace(",", " ").split()
        if not names or not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"takes `all`, or some of {','.join(choices)}; not {text!r}")
        return tuple(map(Mode, names))

    return parse


def _even(text: str) -> int:
    if (side := int(number(int, 32, 720)(text))) % 2:
        raise argparse.ArgumentTypeError("must be even, for the video codec")
    return side
