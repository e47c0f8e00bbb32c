"""Visual word vectors from image files, and retrieval between images and words."""

from gensim_mmfuse.utils.dependencies import require_modules

require_modules("image processing", "torch", "torchvision", "timm", "pillow_heif")

from gensim_mmfuse.vision.features import image_vectors  # noqa: E402
from gensim_mmfuse.vision.retrieval import label_images, rank_images  # noqa: E402

__all__ = ["image_vectors", "label_images", "rank_images"]
