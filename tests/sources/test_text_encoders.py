"""`hf:` and `clip:` sources, against each model's own library."""

import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from gensim_mmfuse import load_vectors
from gensim_mmfuse.sources import huggingface, text_encoders

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_CLIP = "sentence-transformers/clip-ViT-B-32-multilingual-v1"
WORDS = ["lynx", "snow hare", "marten", "lynxes", "hare"]  # with different token counts
LAYER_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def seed_weights():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def bert_directory(tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "lynx", "snow", "hare", "marten", "##es", "word"]
    directory = tmp_path / "bert@local"
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **LAYER_SIZES)).save_pretrained(directory)
    return directory


def compute_mean_states(directory, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModel.from_pretrained(directory)
    with torch.no_grad():
        return [model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].mean(0).numpy() for text in texts]


def test_hf_gives_mean_state_of_transformers_model(bert_directory):
    model = load_vectors(f"hf:{bert_directory}", words=WORDS)
    assert model.index_to_key == WORDS
    np.testing.assert_allclose(model.vectors, compute_mean_states(bert_directory, WORDS), atol=1e-5)


@pytest.mark.parametrize("pooling_mode", ["cls", "max", "mean"])
def test_hf_applies_pooling_dense_layer_and_prompt(bert_directory, tmp_path, pooling_mode):
    modules = [Transformer(str(bert_directory)), Pooling(16, pooling_mode), Dense(16, 6)]
    library_model = SentenceTransformer(modules=modules, prompts={"key": "word "}, default_prompt_name="key")
    library_model.save(str(tmp_path / "encoder"), create_model_card=False)
    model = load_vectors(f"hf:{tmp_path / 'encoder'}", words=WORDS)
    np.testing.assert_allclose(model.vectors, library_model.encode(WORDS), atol=1e-5)


def test_hf_gives_byte_level_bpe_a_leading_space(tmp_path):
    trainer = tokenizers.ByteLevelBPETokenizer()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator(["a lynx hunts a hare"] * 3, special_tokens=special_tokens, show_progress=False)
    bpe = json.loads(trainer.to_str())["model"]
    transformers.RobertaTokenizer(vocab=bpe["vocab"], merges=list(map(tuple, bpe["merges"]))).save_pretrained(tmp_path)
    config = transformers.RobertaConfig(vocab_size=len(bpe["vocab"]), **LAYER_SIZES)
    transformers.RobertaModel(config).save_pretrained(tmp_path)
    expected = compute_mean_states(tmp_path, [f" {word}" for word in WORDS])
    np.testing.assert_allclose(load_vectors(f"hf:{tmp_path}", words=WORDS).vectors, expected, atol=1e-5)


def test_hf_omits_words_with_unknown_token(bert_directory, caplog):
    model = load_vectors(f"hf:{bert_directory}", words=["wolf", "lynx", "snow wolf", "\u200b", "hare"])
    assert model.index_to_key == ["lynx", "hare"]
    np.testing.assert_allclose(model.vectors, compute_mean_states(bert_directory, ["lynx", "hare"]), atol=1e-5)
    assert "omitted 3 words" in caplog.text
    with pytest.raises(ValueError, match=r"none of the words, such as \['wolf'\]"):
        load_vectors(f"hf:{bert_directory}", words=["wolf"])


def test_hf_cache_is_invalidated_by_edit_in_subdirectory(bert_directory, tmp_path):
    directory = tmp_path / "encoder"
    SentenceTransformer(modules=[Transformer(str(bert_directory)), Pooling(16, "mean")]).save(
        str(directory), create_model_card=False
    )
    load_vectors(f"hf:{directory}", words=WORDS)
    Pooling(16, "cls").save(str(directory / "1_Pooling"))
    expected = SentenceTransformer(str(directory)).encode(WORDS)
    np.testing.assert_allclose(load_vectors(f"hf:{directory}", words=WORDS).vectors, expected, atol=1e-5)


def test_revision_is_passed_on_and_cached_separately(bert_directory, monkeypatch):
    requests = []
    load_encoder = text_encoders.load_encoder

    def load_local_encoder(repository, revision, **options):
        requests.append((repository, revision))
        return load_encoder(str(bert_directory), None, **options)

    monkeypatch.setattr(text_encoders, "load_encoder", load_local_encoder)
    for name in "some/encoder@v1", "some/encoder@refs/pr/2", "some/encoder", "some/encoder@v1":
        huggingface.load(name, WORDS, "cpu")
    assert requests == [("some/encoder", "v1"), ("some/encoder", "refs/pr/2"), ("some/encoder", None)]


@pytest.mark.parametrize("layout", ["full", "text_only", "sentence_transformers"])
def test_clip_gives_projected_text_features(tmp_path, layout):
    letters = [letter + suffix for letter in "abcdefghijklmnopqrstuvwxyz." for suffix in ("", "</w>")]
    vocab = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=77)
    token_ids = {"bos_token_id": len(vocab) - 2, "eos_token_id": len(vocab) - 1}
    text_config = {"vocab_size": len(vocab), "projection_dim": 6, **token_ids, **LAYER_SIZES}
    config = transformers.CLIPConfig(text_config=text_config, vision_config=LAYER_SIZES, projection_dim=6)
    clip = transformers.CLIPModel(config).eval()
    directory = tmp_path / "clip"
    clip.save_pretrained(directory)
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(directory)
    if layout == "text_only":
        text_model = transformers.CLIPTextModelWithProjection(config.text_config)
        assert not text_model.load_state_dict(clip.state_dict(), strict=False).missing_keys
        text_model.save_pretrained(directory)
    elif layout == "sentence_transformers":
        SentenceTransformer(str(directory)).save(str(tmp_path / "encoder"), create_model_card=False)
        directory = tmp_path / "encoder"
    with torch.no_grad():
        expected = clip.get_text_features(**tokenizer(WORDS, padding=True, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(load_vectors(f"clip:{directory}", words=WORDS).vectors, expected, atol=1e-5)


def test_clip_rejects_model_without_projection(bert_directory):
    with pytest.raises(ValueError, match="has no CLIP text projection: load it as hf:"):
        load_vectors(f"clip:{bert_directory}", words=WORDS)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "dim"), [(f"hf:{ENCODER}@main", 384), (f"clip:{MULTILINGUAL_CLIP}", 512)])
def test_hub_model_matches_sentence_transformers_and_is_cached(monkeypatch, source, dim):
    words = ["horse", "antidisestablishmentarianism", "sea lion", "hope"]
    model = load_vectors(source, words=words)
    library_model = SentenceTransformer(source.partition(":")[2].removesuffix("@main"))
    assert model.vector_size == dim
    np.testing.assert_allclose(model.vectors, library_model.encode(words), atol=1e-4)
    monkeypatch.delattr(text_encoders, "encode_words")
    assert np.array_equal(load_vectors(source, words=words).vectors, model.vectors)


def test_list_frequent_words_has_no_duplicates():
    assert len(set(huggingface.list_frequent_words())) >= 30_000
