"""The fusion layers and attention, against their definitions."""

import pytest
import torch

from gensim_mmfuse import vqa
from gensim_mmfuse.vqa.fusion_layers import Mutan, Sizes, Tucker


def test_mutan_equals_bilinear_tensor_with_low_rank_slices():
    torch.manual_seed(0)
    layer = Mutan(7, 9, 4, Sizes(8, 5, rank=3)).double().eval().requires_grad_(False)
    core = torch.einsum("rik,rjk->ijk", layer.question_factors, layer.image_factors)
    assert torch.linalg.matrix_rank(core.permute(2, 0, 1)).tolist() == [3] * 5
    question = torch.randn(6, 7).double()
    image = torch.randn(6, 9).double()
    tensor = torch.einsum("ijk,ok->ijo", core, layer.output.weight)
    expected = torch.einsum("ijo,ni,nj->no", tensor, layer.question(question).tanh(), layer.image(image).tanh())
    torch.testing.assert_close(layer(question, image), expected + layer.output.bias)
    tucker = Tucker(7, 9, 4, Sizes(8, 5)).double().eval()
    tucker.load_state_dict(layer.state_dict() | {"core": core}, strict=False)
    torch.testing.assert_close(tucker(question, image), layer(question, image))


@pytest.mark.parametrize("name", vqa.FUSIONS)
def test_attention_equals_scoring_each_region_separately(name):
    torch.manual_seed(0)
    layer = vqa.FUSIONS[name](7, 9, 2, Sizes(8, 5, 3)).eval()
    question = torch.randn(4, 7)
    regions = torch.randn(4, 6, 9)
    weights = torch.stack([layer(question, region) for region in regions.unbind(1)], dim=2).softmax(2)
    glimpses = torch.cat([(weights[:, glimpse, :, None] * regions).sum(1) for glimpse in range(2)], dim=1)
    torch.testing.assert_close(vqa.Attention(layer)(question, regions), (glimpses, weights))
