"""Mixed precision, calibrated against float32 for each network."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_COSINE = 0.9999  # on the calibration images; the worst error on other images is about seven times as large


def _get_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype that `device` multiplies faster than float32, if there is one."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None  # noqa: SLF001


def _disable_autocast(layer: nn.Module, device: torch.device) -> None:
    forward = torch.autocast(device.type, enabled=False)(layer.forward)
    layer.forward = lambda inputs: forward(inputs.float())


def calibrate_precision(
    model: nn.Module, device: torch.device, compute_features: Callable[[torch.dtype], Tensor]
) -> torch.dtype:
    """Prepare `model` for autocast in place.

    Rounding errors in the first layers are amplified most, so a growing prefix of the layers stays in float32 until
    the features agree with those of float32.

    Parameters
    ----------
    model : torch.nn.Module
        The network.
    device : torch.device
        Its device.
    compute_features : callable
        Runs `model` on the calibration images under autocast to the given dtype.

    Returns
    -------
    torch.dtype
        The autocast dtype, or float32 if no 16-bit dtype is both faster and accurate enough.
    """
    if (half_dtype := _get_half_dtype(device)) is None:
        return torch.float32
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    expected = compute_features(torch.float32).flatten(1)
    float32_count = 0
    while float32_count < len(layers):
        start = float32_count
        float32_count += float32_count // 2 + 1
        for layer in layers[start:float32_count]:
            _disable_autocast(layer, device)
        if functional.cosine_similarity(expected, compute_features(half_dtype).flatten(1)).min() >= _MIN_COSINE:
            for layer in layers[float32_count:]:  # otherwise autocast converts the weights for each batch
                layer.to(half_dtype)
            return half_dtype
    return torch.float32
