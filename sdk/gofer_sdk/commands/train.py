"""Train the whole-body tracker, a policy, or the diffusion models of motion; or refine a policy.

Run the same command again to resume. `gofer export` turns the result into a bundle.
"""

import argparse
from pathlib import Path

from gofer_runtime.cli import Report
from gofer_runtime.commands.options import add_weights, open_controller
from gofer_sdk.commands import grpo, train_base
from gofer_sdk.commands.options import add_workers
from gofer_sdk.commands.recipes import add_recipe, amended
from gofer_sdk.data.lerobot import Dataset
from gofer_sdk.motion.diffusion.model import SIZES
from gofer_sdk.motion.diffusion.text import CLIP, WORDS
from gofer_sdk.motion.diffusion.training import MotionRecipe, train_motion
from gofer_sdk.motion.files import load_folder
from gofer_sdk.policy.course import PolicyRecipe
from gofer_sdk.policy.starting import Choice
from gofer_sdk.policy.training import train_policy
from gofer_sdk.tracker.training import TrackerRecipe, train_tracker


def configure(parser: argparse.ArgumentParser) -> None:
    models = parser.add_subparsers(dest="model", required=True)
    tracker = models.add_parser("tracker", help="distil a teacher, then run PPO")
    tracker.add_argument("--teacher", default="twist2", help="a controller bundle (default: twist2)")
    add_weights(tracker)
    policy = models.add_parser("policy", help="VLK's policy or FetchMan's, whichever the data is for")
    policy.add_argument("datasets", type=Path, nargs="+", metavar="dataset", help="from `gofer generate`")
    policy.add_argument(
        "--preset", choices=["compact", "paper"], default="compact", help="`paper` is pi0.5, or FetchMan's size"
    )
    policy.add_argument(
        "--from",
        dest="start",
        help="fine-tune this: a run, a bundle, `carry` or `fetch`; or pi0.5's hub name or folder",
    )
    policy.add_argument(
        "--encoder", help="for FetchMan: a frozen DINOv3, DINOv2, SigLIP or dino.txt, by hub name or folder"
    )
    policy.add_argument("--absolute", action="store_true", help="for FetchMan: learn the posture, and not its change")
    motion = models.add_parser("motion", help="VLK's diffusion models, for `gofer generate --motion`")
    motion.add_argument("--preset", choices=SIZES, default="compact")
    motion.add_argument(
        "--text-encoder", help=f"a hub name, a folder or `{WORDS}` (default: `{WORDS}` if compact, or else {CLIP})"
    )
    train_base.configure(models.add_parser("base", help="the heads of a base policy, on a frozen pretrained encoder"))
    grpo.configure(models.add_parser("grpo", help="refine a cloned policy by Flow-GRPO"))
    for model in (tracker, motion):
        model.add_argument("--motions", type=Path, help="a folder of recorded motion, used beside the generated")
    for model, recipe in ((tracker, TrackerRecipe), (policy, PolicyRecipe), (motion, MotionRecipe)):
        model.add_argument("--out", type=Path, required=True, help="the folder for the checkpoint")
        add_workers(model)
        add_recipe(model, recipe())


def run(arguments: argparse.Namespace) -> Report:
    if arguments.model == "grpo":
        return grpo.run(arguments)
    if arguments.model == "base":
        return train_base.run(arguments)
    figures, recordings = {}, load_folder(arguments.motions) if getattr(arguments, "motions", None) else []
    if arguments.model == "policy":
        recipe = amended(PolicyRecipe(), arguments)
        figures = train_policy(
            arguments.out,
            list(map(Dataset, arguments.datasets)),
            recipe,
            arguments.workers,
            Choice(
                preset=arguments.preset, start=arguments.start, encoder=arguments.encoder, absolute=arguments.absolute
            ),
        )
    elif arguments.model == "motion":
        text_encoder = arguments.text_encoder or (WORDS if arguments.preset == "compact" else CLIP)
        recipe = amended(MotionRecipe(), arguments)
        train_motion(arguments.out, recipe, arguments.preset, text_encoder, recordings, arguments.workers)
    else:
        teacher = open_controller(arguments.teacher, arguments.weights)
        train_tracker(arguments.out, amended(TrackerRecipe(), arguments), teacher, recordings, arguments.workers)
    lines = [f"{name}: {value:.4f}" for name, value in figures.items()]
    return Report({"path": str(arguments.out), **figures}, "\n".join([*lines, f"trained into {arguments.out}"]))
