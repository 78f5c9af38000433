"""Mixed precision, where it is faster."""

import torch


def has_fast_bfloat16() -> bool:
    """bfloat16 is about twice as fast on a CPU with instructions for it, and many times slower on one without."""
    return torch.cpu._is_avx512_bf16_supported()


def working_type(device: str = "cpu") -> torch.dtype:
    return torch.bfloat16 if device == "cuda" or has_fast_bfloat16() else torch.float32


def mixed_precision(device: str = "cpu") -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, enabled=working_type(device) is torch.bfloat16)
