"""A pretrained vision transformer, frozen, as a source of patch tokens: DINOv3, DINOv2, SigLIP or dino.txt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

from gofer_bridge.errors import GoferError
from gofer_sdk.motion.diffusion.text import embed
from gofer_sdk.policy import dinotxt

DINOV3 = "facebook/dinov3-vitb16-pretrain-lvd1689m"
_SIGLIP = "siglip_vision_model"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # means and deviations
_PIXELS = {"dinov3_vit": _IMAGENET, "dinov2": _IMAGENET, dinotxt.KIND: _IMAGENET, _SIGLIP: ((0.5,) * 3, (0.5,) * 3)}


class FrozenEncoder(nn.Module):
    pixels: Tensor

    def __init__(self, configuration: dict[str, Any], image_size: tuple[int, int]) -> None:
        super().__init__()
        self._kind, self.size, patch = (configuration[key] for key in ("model_type", "hidden_size", "patch_size"))
        if self._kind == dinotxt.KIND:
            self.tower = dinotxt.vision_tower()
        else:
            self.tower = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**configuration))
        self.requires_grad_(False).eval()
        self.tokens = (image_size[0] // patch) * (image_size[1] // patch)
        self.register_buffer("pixels", 255 * torch.tensor(_PIXELS[self._kind]), persistent=False)

    def train(self, mode: bool = True) -> FrozenEncoder:
        return super().train(False)  # DINOv3 jitters its patches' positions in training mode

    def forward(self, images: Tensor, _: Tensor) -> Tensor:
        """(b, cameras, h, w, 3) to (b, cameras * tokens, size)."""
        pixels = ((images.flatten(0, 1) - self.pixels[0]) / self.pixels[1]).permute(0, 3, 1, 2)
        if self._kind == dinotxt.KIND:
            tokens = self.tower(pixels)[1]
        else:
            options = {"interpolate_pos_encoding": True} if self._kind == _SIGLIP else {}
            tokens = self.tower(pixel_values=pixels, **options).last_hidden_state
        return tokens[:, -self.tokens :].reshape(-1, images.shape[1] * self.tokens, self.size)


class Pretrained(NamedTuple):
    configuration: dict[str, Any]
    weights: dict[str, Tensor]
    names: Tensor | None  # from its text tower, if it has one and there is more than one name


def pretrained(source: str, names: Sequence[str]) -> Pretrained:
    """From a hub name or a folder."""
    if dinotxt.is_in(Path(source)):
        tower, vectors = dinotxt.load(Path(source), names)
        configuration = {"model_type": dinotxt.KIND, "hidden_size": dinotxt.SIZE, "patch_size": dinotxt.PATCH}
        return Pretrained(configuration, tower.state_dict(), vectors if len(names) > 1 else None)
    try:
        model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
    except (OSError, ValueError, RuntimeError) as error:
        raise GoferError(
            f"cannot load the encoder {source} ({str(error).splitlines()[0]}): if its licence must be accepted, do so "
            "and run `hf auth login`; or pass --encoder facebook/dinov2-base"
        ) from error
    tower = getattr(model, "vision_model", model)
    if tower.config.model_type not in _PIXELS:
        raise GoferError(f"{source} is a {model.config.model_type}: --encoder takes DINOv3, DINOv2, SigLIP or dino.txt")
    configuration = {key: value for key, value in tower.config.to_dict().items() if key != "_name_or_path"}
    return Pretrained(
        configuration, tower.state_dict(), embed(names, source) if tower is not model and len(names) > 1 else None
    )
