"""Image features against a plain DataLoader loop, and MUTAN's core against a loop over its ranks."""

import os
import tempfile
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np
import timm
import torch
from torchvision.datasets import ImageFolder

from benchmarks.inputs import BenchmarkInputs
from benchmarks.timing import Result, time_implementations
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.threads import get_num_threads
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vision.decoding import View
from gensim_mmfuse.vision.extraction import Extractor
from gensim_mmfuse.vqa.fusion_layers import Mutan, Sizes


def _time_features(name: str, inputs: BenchmarkInputs, count: int) -> Result:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = ImageFolder(inputs.data_directory / "images/caltech101", transform)
    backbone = Backbone(name, "cpu")
    partitions = np.random.default_rng(0).permutation(len(dataset))[: 3 * count].reshape(3, -1).tolist()

    @torch.no_grad()
    def run_data_loader(rows: list[int], batch_size: int, worker_count: int) -> np.ndarray:
        loader = torch.utils.data.DataLoader(
            torch.utils.data.Subset(dataset, rows), batch_size, num_workers=worker_count
        )
        return torch.cat([model(batch) for batch, _ in loader]).numpy()

    def run_extractor(rows: list[int]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, MMFUSE_CACHE=cache):
            views = (View(dataset.samples[row][0]) for row in rows)
            return np.array(list(Extractor(backbone).iter_required_features(views, count)))

    min_cosines = []

    def check_result(actual: np.ndarray, expected: np.ndarray) -> None:
        min_cosines.append((normalize_rows(actual) * normalize_rows(expected)).sum(axis=1).min())
        assert min_cosines[-1] >= 0.999

    peers = {
        "a loop, batches of 8": lambda rows: run_data_loader(rows, 8, 0),
        "a loop, batches of 32": lambda rows: run_data_loader(rows, 32, get_num_threads()),
    }
    result = time_implementations(
        f"features of {count} images, `{name}`", run_extractor, peers, partitions, check_result
    )
    result.note = f"{count / np.mean(result.seconds):.0f} images/s; minimum cosine {min(min_cosines):.4f}"
    return result


def time_feature_extraction(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield _time_features(defaults.BACKBONE, inputs, 64)
    yield _time_features("vgg16.tv_in1k", inputs, 32)
    yield _time_features("resnet50.a1_in1k", inputs, 64)


def _time_mutan(name: str, sizes: Sizes, batch_size: int, region_count: int) -> Result:
    layer = Mutan(1, 1, 1, sizes)
    question = torch.randn(batch_size, 1, sizes.projection, requires_grad=True)
    image = torch.randn(batch_size, region_count, sizes.projection, requires_grad=True)
    parameters = layer.question_factors, layer.image_factors
    factors = [[factor.detach().requires_grad_() for factor in parameter] for parameter in parameters]

    def combine_in_loop(question: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        return sum((question @ left) * (image @ right) for left, right in zip(*factors, strict=True))

    def compute_gradient(combine: Callable, weights: list[torch.Tensor]) -> torch.Tensor:
        return torch.autograd.grad(combine(question, image).square().sum(), [question, image, *weights])[0]

    def check_result(actual: torch.Tensor, expected: torch.Tensor) -> None:
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item())

    peers = {"a loop over the ranks": lambda _: compute_gradient(combine_in_loop, [*factors[0], *factors[1]])}
    repetitions = range(60 if region_count == 1 else 6)
    return time_implementations(
        name, lambda _: compute_gradient(layer.combine, list(parameters)), peers, repetitions, check_result
    )


def time_mutan(inputs: BenchmarkInputs) -> Iterator[Result]:
    yield _time_mutan("MUTAN's core, forward and backward: 100 questions, R = 10", Sizes(360, 360, 10), 100, 1)
    yield _time_mutan("the same in attention: 100 × 196 regions, R = 5", Sizes(310, 510, 5), 100, 196)
