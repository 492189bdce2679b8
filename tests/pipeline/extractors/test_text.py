from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from sentifuse.errors import SentifuseError
from sentifuse.pipeline.encoders.packing import PACKED_MODELS
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from tests.media import TINY

SMALL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["It was good", "I hated the film, very very bad", "Fine", "Not bad, not good"]


def plain_states(model, text):
    """Every hidden state, the way a script would get them: one text, all layers."""
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)(
            tokens.input_ids, attention_mask=tokens.attention_mask, output_hidden_states=True
        )
    return torch.cat([*output.hidden_states[:-1], output.last_hidden_state]).numpy()


@pytest.mark.parametrize("layers", [(-1,), (0,), (2, 3), (1, -1), (-2,)])
def test_layers_and_poolings_match_plain_transformers(layers):
    poolings = ("mean", "std", "first", "mask", "sequence")
    settings = TextSettings(
        model=SMALL, layers=layers, pooling=poolings, prompt="{text}. So <mask>!", precision="exact"
    )
    for text, views in zip(TEXTS, settings.load().encode(TEXTS), strict=True):
        states = plain_states(SMALL, f"{text}. So [MASK]!")[list(layers)].mean(axis=0)
        expected = [states.mean(axis=0)[None], states.std(axis=0)[None], states[:1], states[-3:-2], states]
        for pooling, values in zip(poolings, expected, strict=True):
            np.testing.assert_allclose(views[pooling], values, atol=1e-4)


def test_earlier_turns_stand_before_the_prompt_as_far_as_there_is_room(tiny_bert):
    settings = TextSettings(model=tiny_bert, prompt="{text} <mask>", pooling=("mask",), adapt=Adaptation(history=2))

    def seen(text, **changes):
        extractor = replace(settings, **changes).load()
        windows = extractor.windows([text])[0]
        assert all(w.tokens[w.mask_position] == extractor.tokenizer.mask_token_id for w in windows)
        return [" ".join(extractor.tokenizer.convert_ids_to_tokens(w.tokens)) for w in windows]

    assert seen("good") == ["[CLS] good [MASK] [SEP]"]
    assert seen("bad film\n[MASK]\ngood") == ["[CLS] bad film [SEP] [MASK] [SEP] good [MASK] [SEP]"]
    assert seen("bad\ngood", erase=1, copy_of="words") == ["[CLS] [UNK] [SEP] [UNK] [MASK] [SEP]"]
    assert seen("bad " * 50 + "film\ngood") == [f"[CLS] {'bad ' * 24}film [SEP] good [MASK] [SEP]"]
    assert sum(window.count("good") for window in seen("bad\n" + "good " * 50)) == 50


def test_a_decoder_language_model_is_read_at_its_last_token():
    prompt, model = "{text} That was", "HuggingFaceTB/SmolLM2-135M"
    extractor = TextSettings(model=model, layers=(2, 3), pooling=("last",), prompt=prompt, precision="exact").load()
    together = extractor.encode(TEXTS)  # so that the shorter ones are padded
    for number in (1, 2):
        expected = plain_states(model, prompt.format(text=TEXTS[number]))[2:4, -1:].mean(axis=0)
        np.testing.assert_allclose(together[number]["last"], expected, atol=1e-3)
    with pytest.raises(SentifuseError, match=r"pooling: \[last\]"):
        TextSettings(model=model, prompt="{text} <mask>", pooling=("mask",)).load()


@pytest.mark.parametrize("model", [SMALL, "FacebookAI/roberta-base"])
def test_erasing_replaces_tokens_of_the_transcript_alone_and_a_higher_rate_adds_to_them(model):
    settings = TextSettings(model=model, layers=(1,), prompt="He said: {text}. It was <mask>.")
    extractor, text = settings.load(), " ".join(["one two three four five"] * 40)

    def tokens(rate):
        extractor.settings = replace(settings, erase=rate, copy_of="it" if rate else "")
        return np.array(extractor.windows([text])[0][0].tokens)

    whole, unknown = tokens(0), extractor.tokenizer.unk_token_id
    some, more, every = (tokens(rate) != whole for rate in (0.3, 0.6, 1))
    assert np.flatnonzero(every).tolist() == list(range(4, 204))
    assert set(tokens(1)[every]) == {unknown}
    assert (some.sum(), more.sum()) == (pytest.approx(60, abs=20), pytest.approx(120, abs=20))
    assert more[some].all()


@pytest.mark.parametrize("family", ["roberta", "modernbert", "albert", "deberta-v2", "gpt2", "xlnet"])
def test_an_inner_layer_of_other_architectures(tmp_path, tiny_bert, family):
    sizes = {"xlnet": {"d_model": 16, "n_layer": 3, "n_head": 2, "d_inner": 32}}.get(family, TINY)
    config = transformers.AutoConfig.for_model(family, vocab_size=32, pad_token_id=0, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    encoder = TextSettings(model=str(tmp_path), layers=(2,), pooling=("sequence",), precision="exact").load()
    for text, views in zip(TEXTS, encoder.encode(TEXTS), strict=True):
        np.testing.assert_allclose(views["sequence"], plain_states(tmp_path, text)[2], atol=1e-4)


@pytest.mark.parametrize("family", PACKED_MODELS)
@pytest.mark.parametrize("pooling", [("sequence",), ("first", "last", "mask")])
def test_rows_packed_end_to_end_have_the_values_that_they_have_alone(tmp_path, tiny_bert, family, pooling):
    """Some are longer than ModernBERT's local attention, some equally long, and one spells the padding token."""
    config = transformers.AutoConfig.for_model(
        family, vocab_size=32, pad_token_id=0, local_attention=8, initializer_range=0.5, **TINY
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    settings = TextSettings(model=str(tmp_path), pooling=pooling, prompt="{text} <mask>", precision="exact")
    texts = [*TEXTS, "it was bad", "good [PAD] film"]
    for text, views in zip(texts, settings.load().encode(texts), strict=True):
        states = plain_states(tmp_path, f"{text} [MASK]")[-1]
        for name in pooling:
            expected = {"sequence": states, "first": states[:1], "last": states[-1:], "mask": states[-2:-1]}[name]
            np.testing.assert_allclose(views[name], expected, atol=1e-3)


def test_no_layer_past_the_last_needed_is_kept(tiny_bert):
    assert len(TextSettings(model=tiny_bert, layers=(1, 2)).load().encoder.model.encoder.layer) == 2


def test_fast_features_stay_close_to_exact_ones():
    fast, exact = (
        np.concatenate([views["mean"] for views in TextSettings(model=SMALL, precision=precision).load().encode(TEXTS)])
        for precision in ("fast", "exact")
    )
    fast, exact = (torch.from_numpy(rows - exact.mean(axis=0)) for rows in (fast, exact))
    assert torch.cosine_similarity(fast, exact).min() > 0.99


def test_a_long_text_is_encoded_to_its_end(tiny_bert):
    encoder = TextSettings(
        model=tiny_bert, pooling=("mask", "sequence"), prompt="{text} <mask>", precision="exact"
    ).load()
    good, bad = encoder.encode(["a b c " * 40 + ending for ending in ("good", "bad")])
    assert len(good["sequence"]) > 121
    assert not np.allclose(good["mask"], bad["mask"], atol=1e-7, rtol=0)


def test_a_transcript_that_spells_a_placeholder_stays_text(tiny_bert):
    encoder = TextSettings(model=tiny_bert, pooling=("mask",), prompt="{text} was <mask>", precision="exact").load()
    [views] = encoder.encode(["[MASK] {text} it"])
    np.testing.assert_allclose(
        views["mask"][0], plain_states(tiny_bert, "[MASK] {text} it was [MASK]")[-1, -2], atol=1e-5
    )


def test_a_layer_that_does_not_exist_is_explained(tiny_bert):
    with pytest.raises(SentifuseError, match=r"no layer 4\. Choose layers from 0 to 3"):
        TextSettings(model=tiny_bert, layers=(4,)).load()


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path, tiny_bert):
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    model.config.num_hidden_layers += 1
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    with pytest.raises(SentifuseError, match=r"no trained weights for encoder\.layer\.3"):
        TextSettings(model=str(tmp_path)).load()


def test_one_pass_stores_each_kept_layer_as_if_it_were_read_alone(tiny_bert):
    common = {"model": tiny_bert, "pooling": ("mask", "std"), "prompt": "{text} <mask>", "precision": "exact"}
    settings = TextSettings(layers=(1, 2), keep_layers=(3, 0), **common)
    [views] = settings.load().encode(["very good"])
    assert sorted(views) == sorted(settings.views)
    for suffix, layers in {"": (1, 2), "@3": (3,), "@0": (0,)}.items():
        for pooling, values in TextSettings(layers=layers, **common).load().encode(["very good"])[0].items():
            np.testing.assert_allclose(views[pooling + suffix], values, atol=1e-6)


def test_a_setting_that_is_not_used_stays_out_of_the_recipe():
    names = {"model", "revision", "layers", "precision", "pooling", "prompt"}
    assert set(TextSettings(model="any").recipe_settings()) == names
