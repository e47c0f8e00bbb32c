"""The table of docs/images.md: `python -m benchmarks.labelling TEXT CALTECH`."""

import sys
from pathlib import Path

import numpy as np

from gensim_mmfuse import fuse, load_vectors
from gensim_mmfuse.vision import label_images


def main(text_source: str, image_directory: str) -> None:
    text = load_vectors(text_source)
    vision = load_vectors("imagenet21k")
    classes = {path.name.lower(): path for path in Path(image_directory).iterdir() if path.name.lower() in text}
    print(f"| The {len(classes)} class names | Top 1 among them | Top 5 among all {len(text):,} words |\n|---|---|---|")
    withheld = vision.subset([word for word in vision.index_to_key if word not in classes], keep_mapping=True)
    for name, visual in ("included in the visual vectors", vision), ("withheld from the visual vectors", withheld):
        model = fuse(text, visual)
        accuracies = []
        for topn, among in (1, classes), (5, None):
            labels = label_images(model, classes.values(), topn, among=among)
            accuracies.append(np.mean([Path(file).parent.name.lower() in dict(best) for file, best in labels.items()]))
        print(f"| {name} | {accuracies[0]:.3f} | {accuracies[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
