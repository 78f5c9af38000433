"""The compact VLK policy: image, instruction and state in; a 30-frame chunk and `done` out."""

from collections.abc import Sequence

import scipy.linalg
import torch
from torch import Tensor, nn

from gofer_runtime import protocol
from gofer_runtime.planning.kinematic import HEIGHT, HORIZON, VALUES, WRISTS
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk.data.columns import BOX, CLASSES, IMAGE_SIZE
from gofer_sdk.policy.encoder import SIGHTED, Encoder
from gofer_sdk.policy.flow import FlowPolicy, Tensors
from gofer_sdk.policy.layers import Residual, deviations
from gofer_sdk.scenes.furniture import OBSTACLE

_WIDTH, _BLOCKS, _WORD, _OTHERS, _VERB = 320, 4, 24, 64, 16
NOTHING_NAMED = CLASSES.index(OBSTACLE)  # which no instruction can name
_LARGEST_DEVIATION = 0.15  # so that a deep squat does not drown the few centimetres that make a step
_CODE_DEVIATION = 6.0  # of the largest component, against noise of 1


class CompactPolicy(FlowPolicy):
    space, flow_steps, cameras, image_size = KINEMATIC, 4, (protocol.IMAGE,), IMAGE_SIZE

    def __init__(
        self, instructions: Sequence[str], classes: Sequence[str] = CLASSES, components: int = 96, handles: bool = False
    ) -> None:
        """`classes` are the things that it can see, and begin with `CLASSES`. One that `handles` boxes locates them."""
        super().__init__(instructions)
        self.classes, self.noise_shape = list(classes), (components,)
        self.encoder = Encoder(len(classes), handles)
        self.codec = ChunkCodec(components)
        self.head = Head(len(self.instructions.words) + 1, len(classes), components, handles)

    def read(self, tokens: Tensor) -> Tensor:
        return self.head.read(tokens)

    def encode(self, text: Tensor, images: Tensor, state: Tensor, image_age: Tensor) -> Tensor:
        return self.encoder(images.flatten(0, 1), state, image_age)

    def understand(self, text: Tensor, seen: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        return self.head.understand(seen, text, self.codec.normalise(state), image_age, progress)

    def fit(self, states: Tensor, chunks: Tensor) -> None:
        self.codec.fit(chunks)

    def encode_chunk(self, chunks: Tensor, done: Tensor) -> Tensor:
        return self.codec.encode(chunks)

    def distance(self, guess: Tensor, x: Tensor) -> Tensor:
        return (guess - x).square().sum(1).mean() * self.codec.basis[0].square().mean()

    def denoise(self, memory: Tensors, x_alpha: Tensor, modulation: Tensor) -> Tensor:
        return self.head.denoise(memory[0], x_alpha, modulation)

    def decode(self, context: Tensors, x: Tensor) -> Tensors:
        with torch.autocast(x.device.type, enabled=False):
            return self.codec.decode(x), context[1].sigmoid()


class ChunkCodec(nn.Module):
    """Chunks as their principal components. They are smooth, so a few dozen numbers hold all 2,100."""

    mean: Tensor
    deviation: Tensor
    basis: Tensor

    def __init__(self, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(VALUES))
        self.register_buffer("deviation", torch.ones(VALUES))
        self.register_buffer("basis", torch.zeros(components, HORIZON * VALUES))

    def fit(self, chunks: Tensor) -> None:
        self.mean.copy_(chunks.mean((0, 1)))
        self.deviation.copy_(deviations(chunks.flatten(0, 1)).clamp(max=_LARGEST_DEVIATION))
        flat = self.normalise(chunks).flatten(1)
        moments, size = (flat.T @ flat / len(flat)).double().numpy(), flat.shape[1]
        variances, directions = scipy.linalg.eigh(moments, subset_by_index=(size - len(self.basis), size - 1))
        self.basis.copy_(torch.from_numpy(directions.T * variances[-1] ** 0.5 / _CODE_DEVIATION))
        self.basis.copy_(self.basis.half())  # lets a bundle store it in half the space, exactly

    def normalise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def encode(self, chunks: Tensor) -> Tensor:
        return self.normalise(chunks).flatten(1) @ self.basis.T / self.basis[0].square().sum()

    def decode(self, code: Tensor) -> Tensor:
        return (code @ self.basis).unflatten(1, (HORIZON, VALUES)) * self.deviation + self.mean


class Head(nn.Module):
    def __init__(self, vocabulary: int, classes: int, components: int, handles: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, _WORD)
        self.naming = nn.Linear(_WORD, classes)
        self.verb = nn.Sequential(nn.Linear(_WORD, _VERB), nn.Tanh()) if handles else None
        self.handling = _Handling() if handles else None
        self.other = nn.Sequential(nn.Linear(6, _OTHERS), nn.SiLU(), nn.Linear(_OTHERS, _OTHERS), nn.SiLU())
        self.context = nn.Sequential(nn.Linear(6 + _OTHERS + VALUES + 11, _WIDTH), Residual(_WIDTH), Residual(_WIDTH))
        self.done = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 1))
        self.noisy = nn.Linear(components + 1, _WIDTH)
        self.blocks = nn.Sequential(*(Residual(_WIDTH) for _ in range(_BLOCKS)))
        self.clean = nn.Linear(_WIDTH, components)

    def name(self, tokens: Tensor) -> Tensor:
        """The logits of which kind the instruction names."""
        return self.naming(self.words(tokens).sum(1)).float()

    def read(self, tokens: Tensor) -> Tensor:
        """The chance that each class is the one named, and then what is to be done with it."""
        named = self.name(tokens).softmax(-1)
        return torch.cat([named, self.verb(self.words(tokens).sum(1)).float()], 1) if self.verb else named

    def understand(self, things: Tensor, text: Tensor, state: Tensor, image_age: Tensor, progress: Tensor) -> Tensors:
        """The context for the flow, and the logit of `done`. `things` are from the encoder, and `text` from `read`."""
        named, verb = text[:, : things.shape[1]], text[:, things.shape[1] :]
        low = torch.arange(things.shape[1], device=text.device).eq(NOTHING_NAMED).float()
        choice, (seen, bearing, distance, gap) = named * (1 - low), things[..., :SIGHTED].unbind(-1)
        target_seen, target_bearing, target_gap = (
            (choice * seen * value).sum(1, keepdim=True) for value in (1, bearing, gap)
        )
        target = [
            target_seen,
            3 * target_bearing,
            (8 * target_bearing).tanh(),
            target_gap / 2,
            (2 * target_gap - 1.5).tanh(),
        ]

        # Every other item is described by where it lies against the line to the target.
        along, across = distance * (bearing - target_bearing).cos(), distance * (bearing - target_bearing).sin()
        place = [
            along - 1.5,
            (2 * across).clamp(-4, 4),
            (8 * across).tanh(),
            5 * (distance - gap),
            (target_gap - along).tanh(),
            low.expand_as(seen),
        ]
        others = (self.other(torch.stack(place, -1)) * (seen * (1 - choice) * target_seen)[..., None]).sum(1)

        turning, age = named[:, NOTHING_NAMED, None], image_age * 5
        moment = [
            age,
            age * state[:, :HEIGHT],
            progress / 3,
            turning * progress[:, :2] * 5,
            turning * (2 * progress[:, 2:] - 6).tanh(),
            turning * progress[:, 2:],
        ]
        context = self.context[0](torch.cat([*target, turning, others, state, *moment], 1))
        if self.handling:
            context = context + self.handling(things[..., SIGHTED:], choice, verb, state)
        context = self.context[1:](context)
        return context, self.done(context).float()

    def denoise(self, context: Tensor, x_alpha: Tensor, alpha: Tensor) -> Tensor:
        moment = (4 * alpha - 2).expand(x_alpha.shape[0], 1)
        hidden = self.blocks(context + self.noisy(torch.cat([x_alpha * (1 - alpha), moment], 1)))
        with torch.autocast(hidden.device.type, enabled=False):
            return self.clean(hidden.float())


class _Handling(nn.Module):
    """Where the box and the named support are, with more detail near the place to stand."""

    scale: Tensor
    aim: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("aim", torch.tensor([0.25, 0, 0, 0.55, 0.15, 0.15, 0.15, 0.5]), persistent=False)
        self.register_buffer("scale", torch.tensor([2.0, 3, 3, 5, 30, 30, 30, 4]), persistent=False)
        self.places = nn.Linear(4 * len(self.scale), _WIDTH, bias=False)
        self.gate, self.verb = nn.Linear(_VERB + 2, 4 * len(self.scale)), nn.Linear(_VERB, _WIDTH)

    def forward(self, approaches: Tensor, choice: Tensor, verb: Tensor, state: Tensor) -> Tensor:
        scaled = (approaches - self.aim) * self.scale
        both = torch.cat([scaled[:, CLASSES.index(BOX)], (choice[..., None] * scaled).sum(1)], 1)
        heeded = self.gate(torch.cat([verb, state[:, WRISTS:] / 3], 1)).sigmoid()
        return self.places(2 * heeded * torch.cat([both.clamp(-4, 4), (4 * both).tanh()], 1)) + self.verb(verb)
