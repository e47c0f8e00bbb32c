"""Default models. The command line shows them without importing the library."""

TEXT = "hf:sentence-transformers/all-mpnet-base-v2"
VISION = "imagenet21k"
METHOD = "anchored"
BACKBONE = "convnext_tiny.fb_in22k"
# Added when both the method and the vision source are the defaults.
MODALITIES = {"clip": "clip:sentence-transformers/clip-ViT-B-32-multilingual-v1"}
MODALITY_WORD_COUNT = 15_000  # the most frequent words, which a default modality encodes
