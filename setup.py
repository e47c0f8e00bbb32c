"""Package metadata and dependencies."""

import sys
from pathlib import Path

from setuptools import find_packages, setup

sys.path.insert(0, str(Path(__file__).with_name("scripts")))
from bundle_gensim import SETUP_ARGUMENTS

HUB_REQUIREMENTS = ["huggingface_hub>=2.9", "tokenizers>=0.23"]

setup(
    name="gensim_mmfuse",
    version="0.1.0",
    description="Word vectors grounded in vision, as a faster drop-in for gensim's KeyedVectors",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    # 3.13 is the last Python that gensim has wheels for, so it is where gensim's users are.
    python_requires=">=3.13",
    # kernels/ is a plain directory: the import name `kernels` belongs to Hugging Face.
    packages=[*find_packages(include=["gensim_mmfuse*"]), *find_packages("kernels")],
    package_dir={"gensim_mmfuse": "gensim_mmfuse", "mmfuse_kernels": "kernels/mmfuse_kernels"},
    package_data={"gensim_mmfuse": ["py.typed", "datasets/wordnet_tables/*", "comparison/*.jinja"]},
    # Each lower bound is the release that the tests run on.
    install_requires=[
        # On later versions gensim has no wheel, and scripts/bundle_gensim.py compiles it into this one.
        "gensim>=4.4,<5; python_version < '3.14'",
        "joblib>=1.6",
        "numba>=0.68",
        "numpy>=2.5",
        "pooch>=1.9",
        "regex>=2027.1.7",
        "rich>=15.0",
        "safetensors>=0.8",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "smart_open[zst]>=10.1",
        "threadpoolctl>=3.8",
        "typer>=0.37",
        "xxhash>=4.1",
    ],
    extras_require={
        "hub": HUB_REQUIREMENTS,
        "train": [
            *HUB_REQUIREMENTS,
            "pillow>=13.1",
            "pillow-heif>=1.10",
            "sentence-transformers>=6.3",
            "timm>=1.1",
            "torch>=2.16",
            "torchvision>=0.29",
            "transformers>=5.27",
            "wordfreq>=3.1",
        ],
        "report": ["jinja2>=3.1", "matplotlib>=3.11"],
        "spacy": ["spacy>=3.8"],
        "test": [
            "build>=1.6",
            "hypothesis>=6.179",
            "import-linter>=2.18",
            "model2vec>=0.13",
            "mypy>=2.5",
            "POT>=0.9",
            "pytest>=9.2",
            "ruff>=0.17",
            "tensorboard>=2.22",
        ],
        "bench": ["faiss-cpu>=1.16", "matplotlib>=3.11", "turbovec>=1.1"],
    },
    entry_points={"console_scripts": ["mmfuse = gensim_mmfuse.cli.app:main"]},
    **SETUP_ARGUMENTS,
)
