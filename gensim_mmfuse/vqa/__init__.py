"""Visual question answering with Tucker fusion (Ben-younes et al. 2017), on any word vectors."""

from gensim_mmfuse.utils.dependencies import require_modules

require_modules("visual question answering", "torch", "torchvision", "timm", "pillow_heif")

from gensim_mmfuse.vqa.answerer import Answerer  # noqa: E402
from gensim_mmfuse.vqa.fusion_layers import FUSIONS, Attention, Sizes  # noqa: E402
from gensim_mmfuse.vqa.training import train  # noqa: E402

__all__ = ["FUSIONS", "Answerer", "Attention", "Sizes", "train"]
