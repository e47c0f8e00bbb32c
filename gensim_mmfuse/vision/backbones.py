"""Pretrained image networks from timm and torchvision, behind one interface."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn import functional
from torchvision import transforms

from gensim_mmfuse.utils.devices import choose_device, estimate_cpu_seconds, resolve_device
from gensim_mmfuse.utils.types import Float32Array
from gensim_mmfuse.vision.precision import calibrate_precision

logger = logging.getLogger(__name__)

_FLOPS_PER_IMAGE = 9e9  # of the default backbone

type TimmModel = Any  # an `nn.Module` with timm's methods, for which timm has no base class


class PretrainedNetwork(NamedTuple):
    """A network without its classifier, and its preprocessing."""

    model: TimmModel
    crop: Callable[[Image.Image], Tensor]  # resizes and crops to a uint8 tensor
    mean: tuple[float, ...]
    std: tuple[float, ...]


def qualify_backbone_name(name: str) -> str:
    """Return `name` as `torchvision:MODEL` or `timm:MODEL`. A name without a prefix is timm's."""
    return name if name.startswith("torchvision:") else "timm:" + name.removeprefix("timm:").removeprefix("timm/")


def resolve_backbone_device(device: str, image_count: int) -> str:
    """Resolve `device`. "auto" selects CUDA only if `image_count` images amortize its start-up time."""
    return resolve_device(device, cpu_seconds=estimate_cpu_seconds(_FLOPS_PER_IMAGE * image_count))


def load_timm_model(name: str, *, num_classes: int | None = None) -> TimmModel:
    """Load a pretrained timm model. `num_classes=0` removes its classifier."""
    try:
        timm_name = qualify_backbone_name(name).removeprefix("timm:")
        return timm.create_model(timm_name, pretrained=True, num_classes=num_classes)
    except RuntimeError as error:
        raise ValueError(f"timm cannot load {name!r}: {error}") from error


def _load_timm_network(name: str) -> PretrainedNetwork:
    model = load_timm_model(name, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    crop = timm.data.create_transform(**config, normalize=False)
    return PretrainedNetwork(model, crop, config["mean"], config["std"])


def _load_torchvision_network(name: str) -> PretrainedNetwork:
    name = name.removeprefix("torchvision:")
    if name not in (names := torchvision.models.list_models(torchvision.models)):
        raise ValueError(f"torchvision has no classifier {name!r}; it has {', '.join(names)}")
    weights = torchvision.models.get_model_weights(name).DEFAULT
    model = torchvision.models.get_model(name, weights=weights)
    linear_names = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not linear_names:
        raise ValueError(f"torchvision's {name} has no linear classifier, whose input would be the features")
    model.set_submodule(linear_names[-1], nn.Identity())
    preset = weights.transforms()
    steps = [transforms.Resize(preset.resize_size, preset.interpolation), transforms.CenterCrop(preset.crop_size)]
    return PretrainedNetwork(model, transforms.Compose([*steps, transforms.PILToTensor()]), preset.mean, preset.std)


class Backbone:
    """A pretrained feature extractor, loaded on first use.

    Parameters
    ----------
    name : str
        A timm model, or `torchvision:MODEL`.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    grid : int, optional
        Compute a vector for each of `grid` × `grid` regions, instead of one for the image.
    """

    def __init__(self, name: str, device: str = "auto", grid: int | None = None) -> None:
        self.name = qualify_backbone_name(name)
        self.device = choose_device(device)
        self.grid = grid
        if grid and not self.name.startswith("timm:"):
            raise ValueError(f"region features need a timm backbone, such as resnet50.tv_in1k, got {name!r}")

    @functools.cached_property
    def network(self) -> PretrainedNetwork:
        """The frozen network, on `device`."""
        logger.info("Loading %s", self.name)
        network = (_load_timm_network if self.name.startswith("timm:") else _load_torchvision_network)(self.name)
        network.model.eval().requires_grad_(False).to(self.device, memory_format=torch.channels_last)
        return network

    @functools.cached_property
    def input_size(self) -> int:
        """The side of the network's square input, in pixels."""
        return max(self.network.crop(Image.new("RGB", (8, 8))).shape)

    @functools.cached_property
    def precision(self) -> torch.dtype:
        """The autocast dtype, calibrated on two sample photographs."""
        samples = torch.stack([self.preprocess_image(Image.fromarray(image)) for image in load_sample_images().images])
        return calibrate_precision(self.network.model, self.device, functools.partial(self._forward, samples))

    def preprocess_image(self, image: Image.Image) -> Tensor:
        """Return an RGB image as a uint8 tensor of the network's input size."""
        if self.grid:  # regions cover the whole image, including the borders that a crop would remove
            image = image.resize((self.input_size, self.input_size), Image.Resampling.BICUBIC)
            return transforms.functional.pil_to_tensor(image)
        return self.network.crop(image)

    def __call__(self, images: list[Tensor]) -> Float32Array:
        """Return the features of preprocessed `images`, with shape (images, dim) or (images, regions, dim)."""
        return self._forward(torch.stack(images), self.precision).cpu().numpy()

    @torch.no_grad()
    def _forward(self, batch: Tensor, dtype: torch.dtype) -> Tensor:
        model, _, mean, std = self.network
        pixels = batch.to(self.device, memory_format=torch.channels_last) / 255
        pixels = transforms.functional.normalize(pixels, mean, std, inplace=True)
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            if not self.grid:
                return model(pixels).float()
            features = model.forward_features(pixels).float()
        if features.ndim == 3:  # a transformer's tokens
            features = features[:, getattr(model, "num_prefix_tokens", 0) :]
            features = features.mT.unflatten(2, (math.isqrt(features.shape[1]), -1))
        elif getattr(model, "output_fmt", None) == "NHWC":
            features = features.permute(0, 3, 1, 2)
        return functional.adaptive_avg_pool2d(features, self.grid).flatten(2).mT
