"""Bulk tokenizing beside one row at a time, on small tokenizers of each family."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from tokenizers.decoders import DecodeStream

from headrace.jobs.prompts.encoder import Encoder
from headrace.workers.engines.vllm.shortcuts.detokenizing import decode

WORDS = ["the", "mill", "wheel", "turns", " ", "  ", "\n", ".", "'s", "é", "水", "🌊", "<", ">", "|", "▁"]
MARKERS = ["<s>", "<|end|>", "[INST]", "<s><x>", "|><"]
TEXTS = st.lists(st.sampled_from(WORDS + MARKERS), max_size=12).map("".join)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def trained(pre_tokenizer, decoder, normalizer=None, alphabet=(), extra=()):
    tokenizer = Tokenizer(models.BPE(byte_fallback=bool(extra)))
    tokenizer.pre_tokenizer, tokenizer.decoder, tokenizer.normalizer = pre_tokenizer, decoder, normalizer
    trainer = trainers.BpeTrainer(initial_alphabet=list(alphabet), special_tokens=list(extra), show_progress=False)
    tokenizer.train_from_iterator(["the mill's wheel turns.\nthe  mill turns the wheel <|>"], trainer)
    # The trainer makes special tokens of the bytes, and only the model should have them.
    plain = Tokenizer(tokenizer.model)
    plain.pre_tokenizer, plain.decoder, plain.normalizer = pre_tokenizer, decoder, normalizer
    return plain


def byte_level():
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return trained(splitter, decoders.ByteLevel(), normalizers.NFC(), pre_tokenizers.ByteLevel.alphabet())


def _pieces(pre_tokenizer, normalizer):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    return trained(pre_tokenizer, decoders.Sequence(steps), normalizer, extra=BYTES)


def space_at_the_start():
    return _pieces(pre_tokenizers.Metaspace(prepend_scheme="first"), None)


def space_after_each_marker():
    return _pieces(None, normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]))


FAMILIES = pytest.mark.parametrize("family", [byte_level, space_at_the_start, space_after_each_marker])


@FAMILIES
def test_rows_that_are_cut_at_markers_get_the_ids_of_their_whole_text(family):
    cases = []
    for flag in (None, "lstrip", "rstrip", "single_word", "normalized"):
        for markers in (MARKERS[:3], MARKERS):
            backend, flags = family(), {flag: True} if flag else {}
            backend.add_special_tokens([AddedToken(marker, special=True, **flags) for marker in markers])
            cases.append((flag, backend, Encoder(backend, add_special_tokens=False, sample="".join(MARKERS))))

    @given(st.lists(TEXTS, max_size=4))
    def check(texts):
        for flag, backend, encoder in cases:
            assert encoder.encode(texts) == [backend.encode(text, add_special_tokens=False).ids for text in texts], flag

    check()


def test_what_rows_share_is_encoded_once():
    backend = byte_level()
    backend.add_special_tokens(["<s>"])
    encoder = Encoder(backend, add_special_tokens=False, sample="<s>")
    real, asked = encoder._backend, []

    class Counting:
        def encode_batch_fast(self, texts, **options):
            asked.extend(filter(None, texts))
            return real.encode_batch_fast(texts, **options)

    encoder._backend = Counting()
    encoder.encode(["<s>the mill<s>wheel", "<s>the mill<s>turns"])
    encoder.encode(["<s>the mill<s>."])
    assert asked == ["<s>the mill", "<s>wheel", "<s>turns", "<s>."]


def test_a_start_token_is_added_once_and_nothing_is_cut_or_padded():
    backend = byte_level()
    backend.add_special_tokens(["<s>"])
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", backend.token_to_id("<s>"))])
    texts = ["the mill<s>wheel turns", "."]
    expected = [backend.encode(text).ids for text in texts]
    backend.enable_truncation(2)
    backend.enable_padding()
    assert Encoder(backend, add_special_tokens=True, sample="<s>").encode(texts) == expected


@FAMILIES
def test_an_answer_reads_as_it_would_a_token_at_a_time(family):
    backend = family()
    backend.add_special_tokens(MARKERS[:2])

    @given(TEXTS, TEXTS, st.integers(0, 20))
    def check(question, answer, cap):
        # The cap may fall inside a character.
        prompt, tokens = backend.encode(question).ids, backend.encode(answer).ids[:cap]
        stream = DecodeStream(ids=prompt, skip_special_tokens=True)
        assert decode(backend, prompt, tokens) == "".join(stream.step(backend, token) or "" for token in tokens)

    check()
