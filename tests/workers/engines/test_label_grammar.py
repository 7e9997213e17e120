from hypothesis import given
from hypothesis import strategies as st

from headrace.workers.engines.vllm.shortcuts.label_grammar import LabelGrammar, Vocabulary

PIECES = dict(enumerate([b"a", b"b", b"_", b"ab", b"ba", b"a_", b"\xc3", b"\xa9", b"\xa8"]))
END = 99


def encode(text):
    data, tokens = text.encode(), []
    while data:
        tokens.append(max((t for t, piece in PIECES.items() if data.startswith(piece)), key=lambda t: len(PIECES[t])))
        data = data[len(PIECES[tokens[-1]]) :]
    return tokens


VOCABULARY = Vocabulary(PIECES, END, encode)


@given(st.sets(st.text("ab_éè", min_size=1, max_size=5), min_size=1, max_size=6))
def test_every_label_and_nothing_else_can_be_reached(labels):
    grammar = LabelGrammar(sorted(labels), VOCABULARY)

    def reached(text):
        turn = grammar.after(text)
        if turn.label is not None:
            return {turn.label}
        allowed = {
            t for t, piece in PIECES.items() if any(label.encode().startswith(turn.text + piece) for label in labels)
        }
        assert set(turn.options) - {END} == allowed
        return {label for then in turn.options.values() for label in (reached(then) if then else [turn.text.decode()])}

    assert reached(b"") == labels


@given(st.sets(st.text("ab_éè", min_size=1, max_size=5), min_size=2, max_size=6))
def test_a_list_fits_an_engine_only_if_its_widest_turn_does(labels):
    grammar = LabelGrammar(sorted(labels), VOCABULARY)

    def widest(text):
        options = grammar.after(text).options
        return max([len(options), *(widest(then) for then in options.values() if then)])

    assert grammar.fits_options(widest(b"")) and not grammar.fits_options(widest(b"") - 1)


def test_the_model_spells_shared_text_itself_and_a_decided_label_is_not_written():
    grammar = LabelGrammar(["ab_ab___", "ab_b____"], VOCABULARY)
    assert set(grammar.after(b"").options.values()) == {b"a", b"ab"}
    assert grammar.after(grammar.after(b"ab_").options[1]).label == "ab_b____"
