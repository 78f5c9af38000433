"""The network that training starts from: a new one, one of Gofer's own to fine-tune, or a pretrained one."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gofer_bridge.errors import GoferError
from gofer_runtime.bundle import SHIPPED
from gofer_runtime.planning.spaces import KINEMATIC
from gofer_sdk import checkpoints
from gofer_sdk.policy import presets
from gofer_sdk.policy.compact import CompactPolicy
from gofer_sdk.policy.flow import FlowPolicy

_COMPONENTS = 128
_PROMPT = "Task: {};\nAction: "  # pi0.5's, without the state
_Start = tuple[FlowPolicy, dict[str, Any], bool]
"""A network, its description, and whether its normalisation is fitted already."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    preset: str = "compact"
    start: str | None = None
    encoder: str | None = None  # these two are FetchMan's
    absolute: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """What a run must have in common with the one that it resumes."""
        names = {key: Path(name).name for key, name in (("from", self.start), ("encoder", self.encoder)) if name}
        return {"from": None} | names | ({"absolute": True} if self.absolute else {})

    @functools.cached_property
    def parent(self) -> tuple[FlowPolicy, dict[str, Any]] | None:
        """The policy of Gofer's own that `start` names, if it names one."""
        places = (Path(self.start), SHIPPED / self.start) if self.start else ()
        if (folder := next((path for path in places if (path / checkpoints.FILE_NAME).exists()), None)) is None:
            return None
        if checkpoints.describe(folder)["kind"] != "policy":
            raise GoferError(f"{self.start} is not a policy")
        network, description, _ = presets.load(folder)
        camera = {"camera": description["camera"]} if "camera" in description else {}
        return network, presets.describe(
            description["network"], description["instructions"], description["sizes"], **camera
        )


def fetchman_start(
    choice: Choice, instructions: Sequence[str], classes: Sequence[str], image_size: Sequence[int]
) -> _Start:
    if choice.start:
        if choice.encoder or choice.absolute:
            raise GoferError("--from keeps its policy's network: leave out --encoder and --absolute")
        parent = choice.parent
        if parent is None or parent[0].space is KINEMATIC or not set(instructions) <= set(parent[1]["instructions"]):
            raise GoferError(f"{choice.start} is not a policy that fetches all of the data's things: leave out --from")
        return *parent, True
    sizes = presets.PAPER_SIZES["fetchman"] if choice.preset == "paper" else presets.COMPACT_FETCHMAN
    sizes, found = sizes | {"classes": list(classes), "absolute": choice.absolute}, None
    if choice.encoder or choice.preset == "paper":
        from gofer_sdk.policy.frozen import DINOV3, pretrained

        found = pretrained(choice.encoder or DINOV3, classes)
        patch, name_size = found.configuration["patch_size"], 0 if found.names is None else found.names.shape[1]
        whole_patches = [math.ceil(side / patch) * patch for side in image_size]
        sizes |= {"encoder": found.configuration, "image_size": whole_patches, "name_size": name_size}
    network: Any = presets.build(description := presets.describe("fetchman", instructions, sizes))
    if found:
        network.encoder.tower.load_state_dict(found.weights)
    if found and found.names is not None:
        network.grounding.names.copy_(found.names)
    return network, description, False


def vlk_start(
    choice: Choice, instructions: Sequence[str], classes: Sequence[str], dropped: Sequence[str] = ()
) -> _Start:
    """A parent's instructions and classes are kept, and the data's are added. A compact one loses those `dropped`."""
    if choice.encoder or choice.absolute:
        raise GoferError("--encoder and --absolute are for data from `gofer generate --fetch`: leave them out")
    start, found = choice.start, choice.parent
    if found is None and choice.preset == "paper":
        if start is None:
            raise GoferError("the paper preset starts from pi0.5: pass --from with its hub name or folder")
        return _from_pi05(start, instructions)
    if found is None:
        if start:
            raise GoferError(f"{start} is not a run or a bundle of Gofer's; for pi0.5, add --preset paper")
        return *_compact(instructions, classes), False
    parent, description = found
    if isinstance(parent, CompactPolicy):
        return _from_compact(parent, instructions, classes, dropped)
    if parent.space is not KINEMATIC or not set(instructions) <= set(description["instructions"]):
        raise GoferError(f"{start} does not know the data's instructions or action space: start from pi0.5 itself")
    return parent, description, True


def _compact(instructions: Sequence[str], classes: Sequence[str]) -> tuple[CompactPolicy, dict[str, Any]]:
    sizes: dict[str, Any] = {"classes": list(dict.fromkeys(classes)), "components": _COMPONENTS, "handles": True}
    known = list(dict.fromkeys(instructions))
    return CompactPolicy(known, **sizes), presets.describe("compact", known, sizes)


@torch.no_grad()
def _from_compact(
    parent: CompactPolicy, instructions: Sequence[str], classes: Sequence[str], dropped: Sequence[str]
) -> _Start:
    """New classes come last in each tensor, so the parent's weights fill its corner.

    A parent with another code for its chunks passes on only its encoder, and so none of its instructions.
    """
    whole = parent.noise_shape == (_COMPONENTS,)
    inherited = [text for text in parent.instructions.known if whole and text not in dropped]
    network, description = _compact([*inherited, *instructions], [*parent.classes, *classes])
    ours = network.state_dict()
    for name, weights in parent.state_dict().items():
        if whole and name == "head.words.weight":
            ours[name][0] = weights[0]  # the padding
            for word, embedding in zip(parent.instructions.words, weights[1:], strict=True):
                if word in network.instructions.words:
                    ours[name][network.instructions.words.index(word) + 1] = embedding
        elif whole or name.startswith("encoder."):
            ours[name][tuple(map(slice, weights.shape))] = weights
    return network, description, whole


def _from_pi05(name: str, instructions: Sequence[str]) -> _Start:
    """Its action projections are new, since the G1's 70 values are none of the arms' that it knows."""
    import transformers

    try:
        source = transformers.PI05ForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError, RuntimeError) as error:
        raise GoferError(
            f"cannot load pi0.5 and its tokenizer from {name}, in transformers' layout: {error}"
        ) from error
    known, vlm, expert = list(dict.fromkeys(instructions)), source.config.vlm_config, source.config.dit_config
    tokens = tokenizer([_PROMPT.format(text) for text in known])["input_ids"]
    sizes = {
        "vision": {key: getattr(vlm.vision_config, key) for key in presets.PAPER_SIZES["pi05"]["vision"]},
        "vocabulary": vlm.text_config.vocab_size,
        "language": [vlm.text_config.hidden_size, vlm.text_config.intermediate_size],
        "expert": [expert.hidden_size, expert.intermediate_size],
        "layers": expert.num_hidden_layers,
        "heads": expert.num_attention_heads,
        "head_size": expert.head_dim,
        "tokens": [row + [0] * (max(map(len, tokens)) - len(row)) for row in tokens],
    }
    network: Any = presets.build(description := presets.describe("pi05", known, sizes))
    network.take_weights(source)
    return network, description, False
