import pytest

from headrace.base.errors import BadRequest
from headrace.cli.job_flags import JobFlags

FLAGS = JobFlags(for_retry=False)


def fields(**given):
    return FLAGS.fields({param.name: param.default for param in FLAGS.params} | given)


@pytest.mark.parametrize(
    ("typed", "choices"),
    [
        ('"Home, Garden",Toys', ["Home, Garden", "Toys"]),
        (' a , "b, ""c""",5" nail,', ["a", 'b, "c"', '5" nail']),
        ('["a, b"]', ["a, b"]),
        ('{"billing": "charges, refunds", "other": ""}', {"billing": "charges, refunds", "other": ""}),
    ],
)
def test_choices_are_csv_or_json(typed, choices):
    assert fields(choices=typed) == {"choices": choices}


def test_a_file_of_choices_has_json_or_a_label_on_each_line(tmp_path):
    file = tmp_path / "labels"
    for text, choices in {'{\n"a": "b"\n}\n': {"a": "b"}, "Home, Garden\nToys\n": ["Home, Garden", "Toys"]}.items():
        file.write_text(text)
        assert fields(choices=f"@{file}") == {"choices": choices}


@pytest.mark.parametrize(("typed", "words"), [('"Home, Garden,Toys', "must end with one"), ('["a", NaN]', "NaN is")])
def test_bad_choices_are_refused(typed, words):
    with pytest.raises(BadRequest, match=f"--choices .*{words}"):
        fields(choices=typed)


def test_the_samples_seed_is_apart_from_the_models():
    assert fields(sample=5, seed=1, params=["seed=2"]) == {"sample": 5, "seed": 1, "params": {"seed": 2}}


@pytest.mark.parametrize(
    ("given", "words"), [({"examples": "a.csv"}, "needs --examples-answer"), ({"examples_limit": 3}, "with --examples")]
)
def test_examples_need_their_table_and_their_column(given, words):
    with pytest.raises(BadRequest, match=words):
        fields(**given)


def test_a_proxy_goes_with_an_agreement():
    assert fields(agreement=0.95, proxy="small") == {"agreement": {"target": 0.95, "proxy": "small"}}
    with pytest.raises(BadRequest, match="--proxy needs --agreement"):
        fields(proxy="small")
