"""The small convolutional network under both compact encoders. It draws a heat map for each class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_sdk.precision import mixed_precision, working_type

STRIDE, FEATURES = 8, 64
_PATCH = 4
_UNSEEN_LOGIT = 6.0  # competes with the sum over all cells, so a blank heat map means an even chance
_SHARPENING = 2.0  # picks one of two candidates, where a plain mean would point between them


class Trunk(nn.Module):
    cells: Tensor

    def __init__(self, classes: int, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.grid = image_size[1] // STRIDE, image_size[0] // STRIDE
        self.fine = nn.Sequential(
            _convolution(3 * _PATCH**2, 32, 1), _convolution(32, 32), _convolution(32, FEATURES, 3, 2)
        )
        self.middle = _convolution(FEATURES, FEATURES)
        self.down = _convolution(FEATURES, 96, 3, 2)
        self.coarse = nn.Sequential(_convolution(96, 96), _convolution(96, 96), _convolution(96, 96))
        self.up = nn.Conv2d(96, FEATURES, 1)
        self.joined = _convolution(FEATURES, FEATURES)
        self.heat = nn.Conv2d(FEATURES, classes, 1)
        rows, columns = torch.meshgrid(*((torch.arange(size) + 0.5) / size for size in self.grid), indexing="ij")
        self.register_buffer("cells", torch.stack([columns, rows], -1).flatten(0, 1), persistent=False)

    def features(self, pixels: Tensor) -> Tensor:
        """From `patches`. Each image is first freed of its overall colour and contrast."""
        centred = pixels - pixels.mean((1, 2), keepdim=True)
        contrast = centred[:, ::2, ::2].abs().mean((1, 2, 3), keepdim=True)
        fine = self.fine((centred / (contrast + 10)).permute(0, 3, 1, 2))
        fine = fine + self.middle(fine)
        coarse = self.down(fine)
        coarse = self.up(coarse + self.coarse(coarse))
        return self.joined(fine + functional.interpolate(coarse, scale_factor=2.0))

    def recoloured_features(self, images: Tensor) -> Tensor:
        """For training: of (b, h, w, 3) in other colours."""
        mixing = torch.eye(3)[torch.randperm(3)] * torch.empty(3).uniform_(0.75, 1.25) + 0.12 * torch.randn(3, 3)
        with mixed_precision(images.device.type):
            pixels = patches(images, working_type(images.device.type))
            return self.features(pixels @ torch.kron(torch.eye(_PATCH**2), mixing)).float()

    def peaks(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Heat-map logits (b, classes, cells); and each map's peak: its features, and its place from the middle."""
        logits = self.heat(features).flatten(2)
        attention = (_SHARPENING * logits.detach()).softmax(-1)
        return logits, attention @ features.flatten(2).mT, attention @ self.cells - 0.5

    def heat_loss(self, logits: Tensor, seen: Tensor, point: Tensor) -> Tensor:
        """For each image and class."""
        offsets = (point[..., None, :] - self.cells) * torch.tensor(self.grid[::-1])
        target = (-offsets.square().sum(-1) / 0.6).softmax(-1) * seen[..., None]
        choices = torch.cat([logits, torch.full_like(logits[..., :1], _UNSEEN_LOGIT)], -1).log_softmax(-1)
        return -(torch.cat([target, 1 - seen[..., None]], -1) * choices).sum(-1)


def chance_in_view(logits: Tensor) -> Tensor:
    return torch.sigmoid(logits.logsumexp(-1, keepdim=True) - _UNSEEN_LOGIT)


def glance_at(grid: tuple[int, int], size: int) -> nn.Module:
    """Reads a whole map of features, where a peak tells of only one place."""
    return nn.Sequential(nn.Conv2d(FEATURES, 8, 2, 2), nn.SiLU(), nn.Flatten(), nn.Linear(2 * grid[0] * grid[1], size))


def patches(image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """(b, h, w, 3) to float (b, h / 4, w / 4, 48). Arithmetic on rows of 48 is far faster than on rows of 3."""
    batch, height, width, _ = image.shape
    blocks = image.reshape(batch, height // _PATCH, _PATCH, width // _PATCH, 3 * _PATCH)
    return blocks.transpose(2, 3).flatten(3).to(dtype)


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    padding = 1 if size == 3 else 0
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )
