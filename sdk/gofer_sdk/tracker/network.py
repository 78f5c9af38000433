"""Gofer's own tracker: its contract with the runtime, and its network."""

import torch
from torch import nn

from gofer_bridge.robot.description import JOINT_COUNT, JOINT_NAMES, LEFT_ARM
from gofer_runtime.bundle.manifest import Action, Block, ControllerManifest, Term
from gofer_runtime.control.terms import LOOK_AHEAD
from gofer_runtime.control.wiring import input_table
from gofer_sdk.tracker.symmetry import TERM_MIRRORS, VECTOR, Mirror, joined, joint_mirror, paired, symmetric_perceptron

_TERMS = (
    *("root_error", "body_errors", "wrist_contacts", "velocity", "gyro", "roll_pitch"),
    *("joints", "speeds", "reference_joint_error", "last_target_error"),
    *(f"{part}_motion_{ticks}" for ticks in LOOK_AHEAD for part in ("root", "joint")),
)
MANIFEST = ControllerManifest(
    description="Gofer's whole-body tracker. It has run in simulation only.",
    joint_names=list(JOINT_NAMES),
    observation=[Block(terms=[Term(name=name) for name in _TERMS])],
    action=Action(
        scale=[0.5, 0.35, 0.3, 0.5, 0.6, 0.35] * 2 + [0.25] * 3 + [0.3, 0.3, 0.3, 0.3, 0.2, 0.2, 0.2] * 2, clip=6
    ),
    stiffness=[100.0, 100, 100, 150, 40, 40] * 2 + [150] * 3 + [40, 40, 40, 40, 20, 20, 20] * 2,
    damping=[2.0, 2, 2, 4, 2, 2] * 2 + [4] * 3 + [5, 5, 5, 5, 2, 2, 2] * 2,
    squeeze_newtons=42,
)
OBSERVATIONS = len(input_table(MANIFEST))
OBSERVATION_MIRROR = joined(TERM_MIRRORS[name] for name in _TERMS)
_PRIVILEGED_MIRROR = joined([Mirror.of(2 * VECTOR + [1] * 4), paired([1])])
_SMALLEST_DEVIATION = 0.02  # keeps an input that barely moved in training from being blown up


class Actor(nn.Module):
    """Raw observations in, offsets from the reference's joint angles out. `body` drives the legs and the waist."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(OBSERVATIONS))
        self.register_buffer("deviation", torch.ones(OBSERVATIONS))
        self.body = symmetric_perceptron(OBSERVATION_MIRROR, (320, 192, 128), joint_mirror(0, LEFT_ARM))
        self.arms = symmetric_perceptron(OBSERVATION_MIRROR, (128, 128), joint_mirror(LEFT_ARM, JOINT_COUNT))

    def fit_normalisation(self, observations: torch.Tensor) -> None:
        both = torch.cat([observations, OBSERVATION_MIRROR(observations)])
        self.mean.copy_(both.mean(0))
        self.deviation.copy_(both.std(0).clamp(min=_SMALLEST_DEVIATION))

    def normalise(self, observation: torch.Tensor) -> torch.Tensor:
        return (observation - self.mean) / self.deviation

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        inputs = self.normalise(observation)
        return torch.cat([self.body(inputs), self.arms(inputs)], -1)


class ActorCritic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor = Actor()
        self.critic = symmetric_perceptron(
            joined([OBSERVATION_MIRROR, _PRIVILEGED_MIRROR]), (320, 128, 128), Mirror.of([1])
        )
