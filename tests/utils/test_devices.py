"""Device selection and graph replay."""

import pytest
import torch

from gensim_mmfuse.utils.devices import make_graphed_step, resolve_device
from tests.helpers import run_python

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("is_available", "is_initialized", "cpu_seconds", "expected"),
    [
        (True, False, 2, "cpu"),
        (True, False, 60, "cuda"),
        (True, True, 2, "cuda"),
        (True, True, 0.01, "cpu"),
        (False, False, 60, "cpu"),
    ],
)
def test_resolve_device_auto_selects_cuda_only_if_startup_is_amortized(
    monkeypatch, is_available, is_initialized, cpu_seconds, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_initialized)
    assert resolve_device("auto", cpu_seconds=cpu_seconds) == expected


def test_resolve_device_does_not_import_torch_for_short_job():
    code = """
        import sys
        from gensim_mmfuse.utils.devices import resolve_device
        print(resolve_device("cpu"), resolve_device("auto", cpu_seconds=5), "torch" in sys.modules)
    """
    assert run_python(code).stdout == "cpu cpu False\n"


@pytest.mark.parametrize(("name", "message"), [("gpu", "must be auto, cpu or cuda"), ("cuda:99", "no such GPU")])
def test_resolve_device_rejects_invalid_name(name, message):
    with pytest.raises(ValueError, match=message):
        resolve_device(name, cpu_seconds=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_make_graphed_step_runs_step_once_per_call(device):
    counter = torch.zeros((), device=device)
    step = make_graphed_step(lambda: counter.add_(1), torch.device(device))
    for expected in range(1, 6):
        step()
        assert counter.item() == expected
