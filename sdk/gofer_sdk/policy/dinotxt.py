"""dino.txt, whose towers only Meta's `dinov3` package can build. Its three files are downloaded by hand."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gofer_bridge.errors import GoferError

KIND, PATCH, SIZE = "dinotxt", 16, 1024
_FILES = {"weights": "*dinotxt*.pth", "backbone_weights": "*vitl16_pretrain*.pth", "bpe_path_or_url": "bpe_*.txt.gz"}


def is_in(folder: Path) -> bool:
    return any(folder.glob(_FILES["weights"]))


def vision_tower() -> Any:
    """With random weights. It gives a pooled vector, then the aligned patch tokens."""
    hub = _hub()
    from dinov3.eval.text.vision_tower import VisionTower

    return VisionTower(hub.dinov3_vitl16(pretrained=False), True, 2 * SIZE, 2, 0.0, True, True, 1, "mean", False)


@torch.no_grad()
def load(folder: Path, names: Sequence[str]) -> tuple[Any, Tensor]:
    """The trained vision tower, and each name in the space of its patch tokens."""
    paths = {key: next(folder.glob(pattern), None) for key, pattern in _FILES.items()}
    if None in paths.values():
        raise GoferError(f"{folder} must hold dino.txt's {', '.join(_FILES.values())}, named as Meta names them")
    model, tokenizer = _hub().dinov3_vitl16_dinotxt_tet1280d20h24l(**{key: str(path) for key, path in paths.items()})
    return model.visual_model, functional.normalize(model.encode_text(tokenizer.tokenize(list(names)))[:, SIZE:])


def _hub() -> Any:
    try:
        from dinov3.hub import dinotxt
    except ModuleNotFoundError as error:
        raise GoferError("dino.txt needs `pip install git+https://github.com/facebookresearch/dinov3`") from error
    return dinotxt
