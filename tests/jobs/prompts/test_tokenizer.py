import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.jobs.prompts.chat_template import ChatTemplate
from headrace.jobs.prompts.tokenizer import Tokenizer
from tests.workers.engines.test_tokenizing import FAMILIES, WORDS, byte_level

TEXTS = st.lists(st.sampled_from(WORDS), max_size=60).map("".join)


@FAMILIES
def test_pieces_fit_and_leave_nothing_out(family):
    backend = family()
    tokenizer = Tokenizer(backend)

    @given(TEXTS, st.integers(6, 20))
    def check(text, most):
        pieces = list(tokenizer.pieces(text, most, 0))
        lengths = [len(backend.encode(piece)) for piece in pieces]
        assert "".join(pieces) == text
        assert max(lengths) <= most
        # Only a character of several tokens leaves a piece short.
        assert all(length > most - 5 for length in lengths[:-1])
        assert (len(pieces) == 1) == (len(backend.encode(text)) <= most)

    check()


def test_pieces_overlap_and_a_character_is_never_split():
    tokenizer = Tokenizer(byte_level())
    assert list(tokenizer.pieces("0123456789", 4, 1)) == ["0123", "3456", "6789"]
    assert list(tokenizer.pieces("0123456789", 4, 3))[-2:] == ["5678", "6789"]
    assert list(tokenizer.pieces("🌊🌊", 2, 1)) == ["🌊", "🌊"]
    assert tokenizer.first("01\ud83d345", 4) == "01\ud83d3"


PARTS = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}|{% endfor %}"
TRAINING = "{{ bos_token }}{% for m in messages %}{%- generation %}{{ m.content }}{% endgeneration -%}|{% endfor %}"
STRICT = "{% if messages | length > 1 %}{{ raise_exception('No') }}{% endif %}{{ messages[0].content }}"


@pytest.mark.parametrize(
    ("source", "rendered"),
    [(PARTS, "Be brief.|Hi|"), (TRAINING, "<s>Be brief.|Hi|"), (STRICT, "Be brief.Hi")],
    ids=["parts", "generation", "refused"],
)
def test_chat_templates(source, rendered):
    asked = [{"type": "image_url", "image_url": {"url": "data:"}}, {"type": "text", "text": "Hi"}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": asked}]
    assert ChatTemplate(source, {"bos_token": "<s>"}).render({"messages": messages}) == rendered
