"""The learned parts of a base policy. All of them read the frozen encoder's outputs, or the route."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gofer_runtime.planning.kinematic import VALUES
from gofer_sdk.base.vocabulary import CONTRAST_NAMES
from gofer_sdk.policy import flow
from gofer_sdk.policy.compact import ChunkCodec
from gofer_sdk.policy.layers import Residual
from gofer_server.base.encoder_graphs import ENCODER_WIDTH, FEATURE_LAYERS, PATCH_GRID
from gofer_server.base.geometry import CELL_GRID, RAY_FEATURE_COUNT
from gofer_server.base.guidance import Guidance

BASE_POLICY_KIND = "base-policy"  # in a checkpoint's description
CANDIDATE_COUNT = 4  # boxes that are scored for each query
SYNONYM_SIMILARITY = 0.88  # the cosine of two text embeddings from which they name one class: sofa and couch
RELATED_SIMILARITY = 0.7  # and from which they name overlapping classes: table and dining table
TEXT_WIDTH = 512

_UNRELATED_SIMILARITY = 0.55
_CHANNEL_DROPOUT = 0.2
_UPSAMPLING = CELL_GRID[0] // PATCH_GRID[0]


class BaseNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.perception = PerceptionHeads()
        self.flow_head = FlowHead()


class PerceptionHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.free_space = FreeSpaceHead()
        self.calibrator = DetectionCalibrator()

    def forward(
        self, features: Tensor, class_embeddings: Tensor, boxes: Tensor, ray_features: Tensor, query: Tensor
    ) -> tuple[Tensor, ...]:
        """Serves one image and one `query` (1, 512). The other inputs are as for the two heads.

        Returns the cells' class probabilities (3, rows, columns) and ranges (rows, columns) in m, and the candidates'
        corners (k, 4), calibrated probabilities (k,) and the detector's own scores (k,).
        """
        class_logits, log_ranges = self.free_space(features, ray_features)
        corners, calibrated_logits, detector_logits = self.calibrator(class_embeddings, boxes, query)
        return (
            class_logits[0].softmax(0),
            log_ranges[0].exp(),
            corners[0, 0],
            calibrated_logits[0, 0].sigmoid(),
            detector_logits[0, 0].sigmoid(),
        )


class FreeSpaceHead(nn.Module):
    """Classifies the floor point of each image cell, and regresses the range of the surface that the cell shows."""

    def __init__(self, patch_width: int = 96, cell_width: int = 16) -> None:
        super().__init__()
        self.project = nn.Linear(len(FEATURE_LAYERS) * ENCODER_WIDTH, patch_width)
        self.embed_patch_rays = nn.Conv2d(RAY_FEATURE_COUNT, patch_width, _UPSAMPLING, _UPSAMPLING)
        self.patch_blocks = nn.Sequential(*(_ConvolutionBlock(patch_width, dilation) for dilation in (1, 2, 1)))
        self.expand = nn.Conv2d(patch_width, cell_width * _UPSAMPLING**2, 1)
        self.embed_cell_rays = nn.Conv2d(RAY_FEATURE_COUNT, cell_width, 1)
        self.cell_blocks = nn.Sequential(*(_ConvolutionBlock(cell_width, dilation) for dilation in (1, 2)))
        self.output = nn.Conv2d(cell_width, 4, 1)

    def forward(self, features: Tensor, ray_features: Tensor) -> tuple[Tensor, Tensor]:
        """Maps `features` (b, patches, 3072) and `ray_features` (b, 3, rows, columns) to class logits and log m."""
        weight: Tensor = self.project.weight
        if self.training:  # dropping input channels in the weight is far cheaper than in the features
            weight = weight * functional.dropout(torch.ones_like(weight[0]), _CHANNEL_DROPOUT)
        patches = functional.linear(features, weight, self.project.bias).transpose(1, 2).unflatten(2, PATCH_GRID)
        ray_features = ray_features.contiguous(memory_format=torch.channels_last)
        patches = self.patch_blocks(patches + self.embed_patch_rays(ray_features))
        cells = functional.pixel_shuffle(self.expand(patches), _UPSAMPLING) + self.embed_cell_rays(ray_features)
        outputs = self.output(self.cell_blocks(cells)).float()
        return outputs[:, :3], ray_features[:, 1] + outputs[:, 3]  # a correction to the floor's own log range


class DetectionCalibrator(nn.Module):
    """Turns the detector's scores, which vary fivefold among true detections, into probabilities.

    It sees how a box scores for the query against contrasting names, and never the query itself, so it applies to
    names that were not in its training data.
    """

    contrast_embeddings: Tensor

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.register_buffer("contrast_embeddings", torch.zeros(len(CONTRAST_NAMES), TEXT_WIDTH))
        self.layers = nn.Sequential(
            nn.Linear(10, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        )

    def forward(self, class_embeddings: Tensor, boxes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores the k best of `boxes` (b, n, 4) for each of `queries` (q, 512), by `class_embeddings` (b, n, 513).

        Returns their corners (b, q, k, 4), calibrated logits (b, q, k) and the detector's logits (b, q, k).
        """
        query_logits = _compute_logits(class_embeddings, queries)
        logits, indices = query_logits.transpose(1, 2).topk(CANDIDATE_COUNT)
        candidates = _gather_candidates(boxes, indices)
        contrast_logits = _gather_candidates(_compute_logits(class_embeddings, self.contrast_embeddings), indices)
        similarities = (queries @ self.contrast_embeddings.T)[:, None]
        margins = [
            (logits - torch.where(similarities < limit, contrast_logits, -20.0).amax(-1)).clamp(-6, 6)
            for limit in (_UNRELATED_SIMILARITY, RELATED_SIMILARITY, SYNONYM_SIMILARITY)
        ]
        is_outscored = (contrast_logits > logits[..., None]) & (similarities < SYNONYM_SIMILARITY)
        agreement = ((2 * contrast_logits).softmax(-1) * similarities).sum(-1)  # of the query with the likeliest names
        centres, sizes = candidates.split(2, -1)
        features = [  # the constants bring each to about unit scale around zero
            logits.clamp(min=-9) + 3,
            *margins,
            logits - logits[..., :1],
            (logits - query_logits.mean(1)[..., None]) / 2 - 3,
            (logits - contrast_logits.mean(-1)) / 2 - 3,
            is_outscored.float().sum(-1).log1p(),
            5 * agreement - 2,
            (sizes[..., 0] * sizes[..., 1] + 1e-4).log() / 2 + 2,
        ]
        inputs = torch.stack(features, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)
        return corners, inputs[..., 0] + self.layers(inputs / 2)[..., 0], logits


class FlowHead(nn.Module):
    """VLK's flow matching with x0-prediction, on a chunk's principal components, given the state and a `Guidance`."""

    flow_steps = 4

    def __init__(self, component_count: int = 96, width: int = 256) -> None:
        super().__init__()
        self.component_count = component_count
        self.codec = ChunkCodec(component_count)
        context_width = VALUES + 2 * len(Guidance._fields)
        self.context = nn.Sequential(nn.Linear(context_width, width), *(Residual(width) for _ in range(3)))
        self.embed_noisy = nn.Linear(component_count + 1, width)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(3)), nn.Linear(width, component_count))

    def forward(self, state: Tensor, guidance: Tensor, noise: Tensor) -> Tensor:
        """Samples chunks (b, 30, 70) from `state` (b, 70), `guidance` (b, 5) and `noise` (b, components)."""
        context = self.build_context(state, guidance)
        alphas = flow.schedule(self.flow_steps, noise.device)
        code = flow.sample(lambda noisy, step: self.denoise(context, noisy, alphas[step][None]), noise, self.flow_steps)
        return self.codec.decode(code)

    def build_context(self, state: Tensor, guidance: Tensor) -> Tensor:
        # The saturating copy resolves the small values that decide between stepping and standing.
        context: Tensor = self.context(
            torch.cat([self.codec.normalise(state), 3 * guidance, (12 * guidance).tanh()], 1)
        )
        return context

    def denoise(self, context: Tensor, noisy: Tensor, alpha: Tensor) -> Tensor:
        """Predicts the clean code from `noisy`, whose share of noise is `alpha` (b, 1)."""
        noise_level = (4 * alpha - 2).expand(noisy.shape[0], 1)
        code: Tensor = self.blocks(context + self.embed_noisy(torch.cat([noisy * (1 - alpha), noise_level], 1)))
        return code


class _ConvolutionBlock(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.layers(hidden)


def _compute_logits(class_embeddings: Tensor, text_embeddings: Tensor) -> Tensor:
    return class_embeddings[..., :-1] @ text_embeddings.T + class_embeddings[..., -1:]


def _gather_candidates(values: Tensor, indices: Tensor) -> Tensor:
    """Selects rows of `values` (b, n, c) by `indices` (b, q, k), giving (b, q, k, c)."""
    rows = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, rows).unflatten(1, indices.shape[1:])
