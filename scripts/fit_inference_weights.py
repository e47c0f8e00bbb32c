"""Fit the weights with which `infer_vectors` ranks keys, on words withheld from a model's vocabulary.

usage: python scripts/fit_inference_weights.py VECTORS [WORD_PAIR_FILE...]

Words in the pair files are never fitted on. Prints FEATURE_WEIGHTS for gensim_mmfuse/search/spelling/ranking.py.
"""

import string
import sys
from pathlib import Path

import numpy as np
import torch

from gensim_mmfuse import load_vectors
from gensim_mmfuse.search.spelling.index import SpellingIndex
from gensim_mmfuse.search.spelling.ranking import compute_features

WITHHELD_COUNT = 10_000
MISSPELLING_COUNT = 2_000
WITHHELD_ROWS = range(15_000, 250_000)
MISSPELLED_ROWS = (300, 40_000)
STEP_COUNT = 800
BATCH_SIZE = 256


def misspell(word, rng):
    index = rng.integers(1, len(word) - 1)
    head, character, tail = word[:index], word[index], word[index + 1 :]
    letter = rng.choice(list(string.ascii_lowercase))
    endings = [tail, tail[0] + character + tail[1:], letter + tail, letter + character + tail, 2 * character + tail]
    return head + endings[rng.integers(len(endings))]


def sample_examples(model, excluded_words, rng):
    """Return strings, and the row whose vector each should get: withheld keys first, then misspelled ones."""
    keys = model.index_to_key
    is_usable = [key.isalpha() and 4 <= len(key) <= 30 and key not in excluded_words for key in keys]
    rows = rng.choice([row for row in WITHHELD_ROWS if is_usable[row]], WITHHELD_COUNT, replace=False).tolist()
    withheld_rows = set(rows)
    words = [keys[row] for row in rows]
    while len(words) < WITHHELD_COUNT + MISSPELLING_COUNT:
        row = int(np.exp(rng.uniform(*np.log(MISSPELLED_ROWS))))
        if is_usable[row] and row not in withheld_rows:
            word = misspell(keys[row], rng)
            if len(word) > 7 and rng.random() < 0.3:
                word = misspell(word, rng)
            if word not in model:
                words.append(word)
                rows.append(row)
    return words, rows


def main(source, *pair_files):
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    model = load_vectors(source)
    excluded_words = {word for path in pair_files for word in Path(path).read_text("utf-8").lower().split()}
    words, target_rows = sample_examples(model, excluded_words, rng)
    withheld_rows = set(target_rows[:WITHHELD_COUNT])
    index = SpellingIndex([None if row in withheld_rows else key for row, key in enumerate(model.index_to_key)])
    rows, named_features = compute_features(index, words)
    is_candidate = torch.from_numpy(rows >= 0)
    features = torch.zeros(*rows.shape, len(named_features))
    features[is_candidate] = torch.from_numpy(np.column_stack(list(named_features.values()))).float()
    scales = features[is_candidate].std(dim=0)

    # The leading axes mostly encode frequency. Without them, a rare key gains nothing from merely being rare.
    vectors = torch.from_numpy(model.get_normed_vectors()).float()
    axes = torch.linalg.eigh(vectors[::10].T @ vectors[::10]).eigenvectors[:, -3:]
    vectors.addmm_(vectors @ axes, axes.T, alpha=-1)
    weights = torch.zeros(len(named_features), requires_grad=True)

    def compute_cosines(batch):
        logits = (features[batch] @ (weights / scales)).masked_fill(~is_candidate[batch], -1e9)
        inferred = torch.einsum("wc,wcd->wd", logits.softmax(dim=1), vectors[rows[batch]])
        return torch.cosine_similarity(inferred, vectors[np.take(target_rows, batch)])

    validation, train = np.split(rng.permutation(len(words)), [len(words) // 6])
    optimizer = torch.optim.Adam([weights], lr=0.03)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEP_COUNT)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        compute_cosines(rng.choice(train, BATCH_SIZE)).mean().neg().backward()
        optimizer.step()
        schedule.step()
    for name, weight in zip(named_features, (weights / scales).tolist(), strict=True):
        print(f'    "{name}": {weight:.2f},')
    cosines = compute_cosines(validation).detach()
    is_withheld = validation < WITHHELD_COUNT
    print(
        f"validation cosine: withheld {cosines[is_withheld].mean():.3f}, misspelled {cosines[~is_withheld].mean():.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
