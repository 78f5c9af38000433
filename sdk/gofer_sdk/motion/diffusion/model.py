"""A conditional DDPM with a Transformer denoiser that predicts the clean motion, as in CHOIS.

With a_t the share of signal at noise level t, x_t = sqrt(a_t) x_0 + sqrt(1 - a_t) noise.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime.planning.kinematic import RATE
from gofer_sdk.motion.diffusion.representation import GEOMETRY_VALUES, GRIP_VALUES, LOAD_VALUES, PATH_VALUES, Layout
from gofer_sdk.precision import mixed_precision
from gofer_sdk.torch_kinematics import BODIES, PALMS, SOLES, Kinematics, from_6d

WINDOW, OVERLAP = 120, 8  # frames: drawn at once, and kept from the window before
_LEVELS = 1000
_LEAST_DEVIATION = 0.05
_FK_EVERY = 5  # frames
_FK_WEIGHT, _SLIDE_WEIGHT = 4.0, 0.3  # for each metre, and each m/s
_ENDS = BODIES[SOLES.start :]


@dataclass(frozen=True, kw_only=True)
class Size:
    bodies: tuple[str, ...]
    frames_per_token: int
    width: int
    layers: int
    heads: int
    hidden: int
    sampling_steps: int


SIZES = {
    "compact": Size(
        bodies=("pelvis", *_ENDS), frames_per_token=4, width=128, layers=4, heads=4, hidden=384, sampling_steps=20
    ),
    "paper": Size(bodies=BODIES, frames_per_token=1, width=512, layers=4, heads=4, hidden=2048, sampling_steps=_LEVELS),
}


class Given(NamedTuple):
    """A batch of windows' conditions."""

    start: Tensor  # (b, OVERLAP, values): the first frames of x, in its own units
    known: Tensor  # (b,): how many of those count
    steps: Tensor
    text: Tensor
    geometry: Tensor
    grip: Tensor


class MotionModel(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, size: Size, with_box: bool, text_values: int) -> None:
        super().__init__()
        self.size, self.layout, self.kinematics = size, Layout(size.bodies, with_box), Kinematics()
        values, width, group = self.layout.values, size.width, size.frames_per_token
        self.register_buffer("mean", torch.zeros(values))
        self.register_buffer("deviation", torch.ones(values))
        self.noisy, self.start = nn.Linear(group * values, width), nn.Linear(group * (values + 1), width)
        self.steps = _perceptron(group * (PATH_VALUES + LOAD_VALUES * with_box), width)
        self.level, self.text = _perceptron(width, width), nn.Linear(text_values, width)
        if with_box:
            self.geometry, self.grip = _perceptron(GEOMETRY_VALUES, width), _perceptron(GRIP_VALUES, width)
        self.places = nn.Parameter(_waves(torch.arange(WINDOW // group), width, WINDOW // group) / 2)
        layer = nn.TransformerEncoderLayer(width, size.heads, size.hidden, 0, "gelu", batch_first=True, norm_first=True)
        self.transformer = nn.TransformerEncoder(layer, size.layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.clean = nn.Linear(width, group * values)

    def fit(self, x: Tensor) -> None:
        self.mean.copy_(x.mean(0))
        self.deviation.copy_(x.std(0).clamp(min=_LEAST_DEVIATION))

    def loss(self, x: Tensor, given: Given) -> dict[str, Tensor]:
        clean, level = (x - self.mean) / self.deviation, torch.randint(1, _LEVELS + 1, (len(x),))
        signal = _signal(level)[:, None, None]
        noisy = signal.sqrt() * clean + (1 - signal).sqrt() * torch.randn_like(clean)
        with mixed_precision(x.device.type):
            features = self._denoise(self._context(given), noisy, level)
        guess = self._unpack(features)
        unscaled = guess * self.deviation + self.mean
        return {
            "motion": functional.l1_loss(guess, clean),
            "soles and palms": _FK_WEIGHT * self._fk_loss(unscaled[:, ::_FK_EVERY], x[:, ::_FK_EVERY]),
            "foot slide": _SLIDE_WEIGHT * self._slide_loss(unscaled, x),
        }

    @torch.inference_mode()
    def sample(self, given: Given, generator: torch.Generator) -> Tensor:
        """Ancestral sampling, through evenly spaced levels."""
        context, shape = self._context(given), (len(given.start), WINDOW, self.layout.values)
        x = torch.randn(shape, generator=generator)
        levels = torch.linspace(_LEVELS, 0, self.size.sampling_steps + 1).round()
        for level, lower in itertools.pairwise(levels):
            clean = self._unpack(self._denoise(context, x, level.expand(len(x))))
            x = posterior_sample(clean, x, _signal(level), _signal(lower), torch.randn(shape, generator=generator))
        return x * self.deviation + self.mean

    def _context(self, given: Given) -> Tensor:
        known = (torch.arange(OVERLAP) < given.known[:, None])[..., None]
        start = self.start(self._grouped(torch.cat([known * (given.start - self.mean) / self.deviation, known], 2)))
        whole = self.text(given.text)
        if self.layout.with_box:
            whole = whole + self.geometry(given.geometry) + self.grip(given.grip)
        start = functional.pad(start, (0, 0, 0, len(self.places) - start.shape[1]))
        return self.places + start + self.steps(self._grouped(given.steps)) + whole[:, None]

    def _denoise(self, context: Tensor, noisy: Tensor, level: Tensor) -> Tensor:
        # Scaled by its signal, a motion that is all noise does not drown the conditions.
        tokens = self.noisy(self._grouped(noisy * _signal(level).sqrt()[:, None, None]))
        return self.transformer(context + tokens + self.level(_waves(level, self.size.width, _LEVELS))[:, None])

    def _unpack(self, features: Tensor) -> Tensor:
        return self.clean(features.float()).reshape(len(features), WINDOW, -1)

    def _grouped(self, rows: Tensor) -> Tensor:
        return rows.reshape(len(rows), -1, self.size.frames_per_token * rows.shape[2])

    def _fk_loss(self, guess: Tensor, x: Tensor) -> Tensor:
        """Where the predicted root and angles put the soles and palms, against where they should be."""
        positions, _ = self.kinematics(guess[..., :3], from_6d(guess[..., 3:9]), self.layout.angles(guess))
        ends = positions[..., SOLES.start : PALMS.stop, :]
        return functional.l1_loss(ends, self._ends(x))

    def _slide_loss(self, guess: Tensor, x: Tensor) -> Tensor:
        """A planted sole moves against the path exactly as the true one does, which is to say not at all."""
        speeds = (self._ends(guess) - self._ends(x))[:, :, :2].diff(dim=1) * RATE
        return (speeds.abs() * x[:, 1:, self.layout.feet, None]).mean()

    def _ends(self, x: Tensor) -> Tensor:
        return x[..., : self.layout.sines.start].unflatten(-1, (-1, 9))[..., -len(_ENDS) :, :3]


def posterior_sample(clean: Tensor, noisy: Tensor, signal: Tensor, next_signal: Tensor, noise: Tensor) -> Tensor:
    """A draw from q(x_s | x_t, x_0), for a lower level s."""
    kept = signal / next_signal
    mean = (next_signal.sqrt() * (1 - kept) * clean + kept.sqrt() * (1 - next_signal) * noisy) / (1 - signal)
    return mean + ((1 - kept) * (1 - next_signal) / (1 - signal)).sqrt() * noise


def _signal(level: Tensor) -> Tensor:
    """The cosine schedule."""
    return torch.cos(level / _LEVELS * math.pi / 2).square()


def _waves(values: Tensor, width: int, longest: int) -> Tensor:
    phases = values[:, None] * longest ** -torch.linspace(0, 1, width // 2)
    return torch.cat([phases.sin(), phases.cos()], 1)


def _perceptron(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))
