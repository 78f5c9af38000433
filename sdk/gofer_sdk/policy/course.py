"""What the stages of either paper's training are given."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from gofer_sdk.data.samples import Samples, Window, windows
from gofer_sdk.trainer import Batch, Loss, Trainer

KEPT_AS = torch.float16  # which halves a compact bundle
_ENCODER_RATE, HEAD_RATE = 3e-3, 1.5e-3  # of the compact presets
_ENCODED_AT_ONCE = 4000  # images


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyRecipe:
    seed: int = 0
    encoder_steps: int = 15000
    encoder_batch: int = 48
    head_steps: int = 40000  # these two are also a large network's
    head_batch: int = 256
    window: int = 25000  # images in memory, and as many again being read


@dataclasses.dataclass(frozen=True)
class Course:
    trainer: Trainer
    samples: Samples
    held_out: Window
    recipe: PolicyRecipe
    pace: float  # of the compact rates

    def batches(self, size: int) -> Callable[[int], Iterator[Batch]]:
        return functools.partial(self.samples.batches, (self.recipe.seed, self.trainer.rank), size, self.recipe.window)

    def train_encoder(self, trained: nn.Module, loss: Loss) -> None:
        recipe, check = self.recipe, self.held_out.evenly(256)
        batches, rate = self.batches(recipe.encoder_batch), self.pace * _ENCODER_RATE
        self.trainer.stage("Encoder", trained, recipe.encoder_steps, rate, batches, loss, check, KEPT_AS)

    def encoded_batches(self, encode: Callable[[Window], Batch], _: int) -> Iterator[Batch]:
        """A frozen encoder reads this process's data once, into a file in the run's folder that has no name."""
        own = list(windows(self.trainer.share(self.samples.training), min(self.recipe.window, _ENCODED_AT_ONCE)))
        with tempfile.TemporaryFile(dir=self.trainer.folder) as scratch:
            for shards in tqdm(own, "Encoding", mininterval=5):
                batch = encode(self.samples.load(shards))
                scratch.write(torch.cat([part.reshape(len(part), -1) for part in batch.values()], 1).numpy().data)
            scratch.flush()
            widths = [part[0].numel() for part in batch.values()]
            table = torch.from_numpy(np.memmap(scratch, np.float32, "r+").reshape(-1, sum(widths)))
        for _ in itertools.count():
            parts = table.index_select(0, torch.randint(len(table), (self.recipe.head_batch,))).split(widths, 1)
            yield {
                name: part.reshape(-1, *like.shape[1:]).to(like.dtype)
                for (name, like), part in zip(batch.items(), parts, strict=True)
            }
