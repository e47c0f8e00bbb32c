"""A backbone that needs no download, and the devices to test on."""

import json

import pytest
import safetensors.torch
import timm
import torch

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")),
]


def save_random_backbone(directory, architecture="test_resnet"):
    """Save a small timm model with seeded random weights, and return its name as a backbone."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(architecture)
    content = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(content))
    safetensors.torch.save_file(model.state_dict(), directory / "model.safetensors")
    return f"local-dir:{directory}"


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_random_backbone(tmp_path_factory.mktemp("backbone"))
