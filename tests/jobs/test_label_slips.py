"""Labels that were probably mistyped get a warning, and real labels get none."""

import pytest

from headrace.jobs.options import JobOptions
from headrace.jobs.tables.advice import before_running

ASKED = "Is this positive, negative or neutral? {{ text }}"


def warnings(choices, prompt="{{ text }}"):
    return list(before_running(JobOptions(input="", model="", prompt=prompt, choices=choices)))


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        (["spam"], "'spam' is the only label, so every row will get it. Add the others"),
        (["a; b; c"], "in place of ';'"),
        (["a | b"], "in place of '|'"),
        (["好\uff0c坏"], "in place of '\uff0c'"),
        (["a, b"], "an item of its own"),
        (["card", "refund; other"], "'refund; other' is one label"),
        (["card", "refund and other"], "between 'refund' and 'other'"),
        (["Card", "Refund or Other"], "between 'Refund' and 'Other'"),
        (["a", "b", "or c"], "The last label is 'or c'"),
        (["['a'", "'b'", "'c']"], "The quotes in \"['a'\""),
        (["a", "\u201cb\u201d"], "The quotes in '\u201cb\u201d'"),
        (["card", 'refund"'], "The quotes in 'refund\"'"),
        (["[a", "b", "c]"], "'[a' and 'c]' have the marks"),
        (["- a", "- b"], "The bullet in '- a'"),
        (["•a", "•b"], "The bullet in '•a'"),
        (["a,", "b,", "c"], "'a,' ends with ','"),
        (["a", " b"], "' b' starts or ends with a space"),
        (["card", "other."], "Only the last label, 'other.'"),
        (["Spam", "ham", "spam"], "'Spam' and 'spam' differ only"),
        (["top up", "top_up"], "'top up' and 'top_up' differ only"),
        (["card: about a card", "other"], "To describe 'card'"),
        (["Spam - Unwanted mail", "Ham - Wanted mail"], "To describe 'Spam'"),
        (["postive", "negative", "neutral"], "The label is 'postive', and the prompt has 'positive'"),
        ({"Positive": "Glad", "Negative": None, "Netural": None}, "'Netural', and the prompt has 'neutral'"),
        (["positiv", "other"], "'positiv', and the prompt has 'positive'"),
    ],
)
def test_a_slip_gets_one_warning_that_names_the_label(choices, words):
    (warning,) = warnings(choices, ASKED)
    assert warning.startswith("Check the labels. ") and words in warning


@pytest.mark.parametrize(
    "labels",
    [
        "World/Sports/Business/Sci-Tech",
        "Toys/Home, Garden",
        "Travel/Sport/Food and drink",
        "travel/sport/food and drink",
        "Law and order/Tax/Work and Pensions",
        "card/lost or stolen card",
        "pin/change pin/visa or mastercard",
        "1/2/3/4/5",
        "-1/0/+1",
        "A/B/C/D",
        "A+/A/A-/a",
        "C/C++/C#/.NET",
        "[0, 10)/[10, 20)/[20, 30]",
        "(none)/'90s/12\"/[UNK]",
        "Canada/U.S.",
        "Card/Misc.",
        "It is true./It is false.",
        " yes/ no",
        "Billing | Refund/Billing | Invoice",
        "Card: lost or stolen/Card: not yet here/Loan: rate of interest",
        "1 - Strongly disagree/2 - Strongly agree",
        "Alien/Star Wars: A New Hope",
        "农、林、牧、渔业/制造业",
        "refunds/charge/sport",
        "relevant/irrelevant",
    ],
)
def test_real_labels_get_none(labels):
    assert warnings(labels.split("/"), "Be short. Is a refund or a change relevant? {{ text }}") == []
