"""The loop that trains every policy and motion model.

It runs on a GPU if there is one, and as several processes under torchrun. It keeps an average of the weights, which is
what a checkpoint offers for export, and writes TensorBoard curves. A batch depends only on the seed, process and
step, so a run that is stopped resumes to the very same weights.
"""

import contextlib
import datetime
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from gofer_bridge.errors import GoferError
from gofer_bridge.files import exclusively
from gofer_sdk import checkpoints

type Batch = dict[str, Tensor]
type Loss = Callable[[Batch], Mapping[str, Tensor]]
"""Gives weighted terms by name. Their sum is minimised."""

_SAVE_EVERY, _LOG_EVERY, _WARM_UP = 500, 20, 200  # steps
_AVERAGING = 0.999
_PATIENCE = datetime.timedelta(hours=2)  # for a process that is still reading its data


class Trainer:
    """Stages follow one another, and share one count of steps. Use `training` to make one."""

    def __init__(
        self,
        folder: Path,
        model: nn.Module,
        aids: nn.Module,
        description: dict[str, Any],
        steps: int,
        device: torch.device,
    ) -> None:
        self.folder, self.device, self._description, self._steps = folder, device, description, steps
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.examples: Batch = {}
        self._waits: list[tuple[float, float]] = []  # for data, and in all
        self._modules = nn.ModuleDict({"model": model, "aids": aids}).to(device)
        self._optimiser = torch.optim.AdamW(
            self._modules.parameters(), betas=(0.9, 0.98), weight_decay=0.02, fused=True
        )
        self._average: dict[str, Tensor] = {}
        saved = checkpoints.resume_point(folder, description["recipe"])
        self._first, self._done = 0, saved["step"] if saved else 0
        if saved:
            checkpoints.load(folder, model, self._optimiser)
            self._average = {name: weight.detach().clone() for name, weight in model.named_parameters()}
            self._modules.load_state_dict(checkpoints.owned_by(folder, "training"), strict=False)
        self._curves = SummaryWriter(folder / "curves", purge_step=self._done + 1) if self.rank == 0 else None

    def stage(
        self,
        title: str,
        trained: nn.Module,
        steps: int,
        peak_rate: float,
        batches: Callable[[int], Iterator[Batch]],
        loss: Loss,
        held_out: Batch | None = None,
        kept_as: torch.dtype = torch.float32,
    ) -> None:
        """Train part of the model, and leave it at its average, rounded to `kept_as`.

        `batches` is told the step that it starts from.
        """
        first, self._first = self._first, self._first + steps
        if (start := max(self._done - first, 0)) >= steps:
            return
        weights = [weight for weight in trained.parameters() if weight.requires_grad]
        chosen = set(map(id, weights))
        own = {name: weight for name, weight in self._modules["model"].named_parameters() if id(weight) in chosen}
        self._average = {
            name: self._average[name] if start else weight.detach().clone() for name, weight in own.items()
        }
        step_module: nn.Module = _Step(trained, loss)
        if distributed.is_initialized():
            step_module = nn.parallel.DistributedDataParallel(step_module, find_unused_parameters=True)
        bar = tqdm(range(start, steps), title, steps, initial=start, mininterval=5, disable=self.rank > 0)
        supply = batches(start)
        for step in bar:
            began = time.perf_counter()
            torch.manual_seed(hash((self._description["recipe"]["seed"], self.rank, first + step)))
            batch = self._on_device(next(supply))
            supplied = time.perf_counter()
            trained.train()
            with self.device:
                terms = step_module(batch)
            self._optimiser.zero_grad()
            (total := torch.stack(list(terms.values())).sum()).backward()
            if not nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise GoferError(
                    f"{title}'s loss is not a number at step {step}: check the data. The checkpoint is kept."
                )
            rate = peak_rate * min((step + 1) / _WARM_UP, 1) * (1 + math.cos(math.pi * step / steps)) / 2
            self._optimiser.param_groups[0]["lr"] = rate
            self._optimiser.step()
            self._follow(own, min(_AVERAGING, step / (step + 9)), kept_as if step + 1 == steps else None)
            self._waits += [(supplied - began, time.perf_counter() - began)] * (step > start)  # not the start-up
            if step % _LOG_EVERY == 0:
                bar.set_postfix(loss=total.item(), refresh=False)
                self._plot(title, {**terms, "learning rate": rate}, first + step + 1)
            if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
                if held_out and self.rank == 0:
                    self._plot(f"{title}, held out", self.score(trained, loss, held_out), first + step + 1)
                self._save(first + step + 1)
        trained.eval()

    def share[Part](self, parts: Sequence[Part]) -> Sequence[Part]:
        """This process's, or all of them if there are too few to go round."""
        processes = self._description["recipe"]["processes"]
        return parts[self.rank :: processes] if len(parts) >= processes else parts

    def score(self, trained: nn.Module, loss: Loss, batch: Batch) -> dict[str, float]:
        trained.eval()
        torch.manual_seed(0)
        with torch.no_grad(), self.device:
            return {name: term.item() for name, term in loss(self._on_device(batch)).items()}

    def timings(self) -> dict[str, float]:
        if not self._waits:
            return {}
        data, whole = map(sum, zip(*self._waits, strict=True))
        return {"seconds_a_step": whole / len(self._waits), "waiting_for_data": data / whole}

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    def _on_device(self, batch: Batch) -> Batch:
        return {name: values.to(self.device) for name, values in batch.items()}

    @torch.no_grad()
    def _follow(self, weights: Mapping[str, Tensor], keep: float, final: torch.dtype | None) -> None:
        torch._foreach_lerp_(list(self._average.values()), list(weights.values()), 1 - keep)
        for name, weight in weights.items() if final else ():
            weight.copy_(self._average[name].copy_(self._average[name].to(final)))

    def _plot(self, title: str, values: Mapping[str, Any], step: int) -> None:
        if self._curves:
            for name, value in values.items():
                self._curves.add_scalar(f"{title}/{name}", value, step)

    def _save(self, step: int) -> None:
        if self.rank == 0:
            model, aids = self._modules["model"], self._modules["aids"]
            current = {f"model.{name}": model.get_parameter(name) for name in self._average if step < self._first}
            current |= aids.state_dict(prefix="aids.")
            progress = {"step": step, "unfinished": step < self._steps}
            checkpoints.save(
                self.folder, model, self._optimiser, self._description | progress, self.examples, self._average, current
            )


@contextlib.contextmanager
def training(
    folder: Path, model: nn.Module, description: dict[str, Any], steps: int, threads: int, aids: nn.Module | None = None
) -> Iterator[Trainer]:
    """Carries on from the folder's checkpoint, if it has one. `aids` learn beside the model, and are not exported."""
    processes = int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(max(threads // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
    description = description | {"recipe": description["recipe"] | {"processes": processes}}
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if processes > 1:
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
            stack.callback(distributed.destroy_process_group)
        if processes == 1 or distributed.get_rank() == 0:
            stack.enter_context(exclusively(folder, "being trained into by another run"))
        yield stack.enter_context(
            contextlib.closing(Trainer(folder, model, aids or nn.Module(), description, steps, device))
        )


class _Step(nn.Module):
    def __init__(self, trained: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.trained, self._loss = trained, loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return dict(self._loss(batch))
