"""Conditions, loops and filters, and the plain templates that they must leave as they were."""

import datetime
import random
import re
import subprocess
import sys
import time
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.base.errors import BadRequest
from headrace.jobs.options import JobOptions, Truncation
from headrace.jobs.prompts.template import Template, from_plain
from headrace.jobs.tables.advice import before_running
from tests.formats.tables.test_reading import as_parquet
from tests.jobs.prompts.test_prompts import TOO_LONG, jsonl, planned

ROW = {
    "Ticket text": " Card lost ",
    "n": 7,
    "yes": True,
    "null": None,
    "nan": float("nan"),
    "empty": "",
    "tags": ["b", "A", "b"],
    "holes": ["a", None],
    "order": {"items": [{"name": "pen", "Price": 2.0}, {"name": "ink", "Price": 1.5}]},
    "prices": {"pen": 2.0, "ink": None},
    "code": "{{ n }}{% if n %}",
    "item": {"name": "a column"},
}


def rendered(prompt, row=ROW, **asked):
    (text,) = planned(jsonl(row), 10**6, prompt=prompt, **asked)
    return text


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("{% if n > 9 %}a{% elif n == 7 and yes %}b{% else %}c{% endif %}\r\n\n", "b\r\n\n"),
        ("{% for t in tags %}{{ loop.index }}{{ t }}{% if not loop.last %},{% endif %}{% endfor %}", "1b,2A,3b"),
        ("{% for item in order.items %}{{ item.name }} {{ item.price }};{% endfor %}", "pen 2.0;ink 1.5;"),
        ("{% for k, v in prices | items %}{{ k }}={{ v | default('?') }} {% endfor %}", "pen=2.0 ink=? "),
        ("{% for t in tags if t != 'b' %}{{ t }}{% endfor %}{% for t in null %}{% else %}-{% endfor %}", "A-"),
        ("{% for i in range(n) %}{% if i is odd %}{% continue %}{% endif %}{{ i }}{% endfor %}", "0246"),
        ("{% for n in tags %}{{ n }}{% break %}{% endfor %}{{ n }}", "b7"),
        ("{% set n = n + 1 %}{% set text = n * 2 %}{{ n }} {{ text }} {{ (n / 16) }} {{ (-n) }}", "8 16 0.5 -8"),
        ("a \n{%- if yes -%}\n b {% endif %}", "ab "),
        ("{{ ticket TEXT | trim | upper }} {{ column('Ticket text')[1:5] }}", "CARD LOST Card"),
        ('{% if "Card" in column("Ticket text") and "A" in tags and "x" not in null %}a{% endif %}', "a"),
        ("{{ null | default(1) }}{{ nan | default(2) }}{{ empty | default(3) }}{{ n | default(4) }}", "1237"),
        ('{{ null | default("{}") }} {{ (null or empty or "c") }} {{ "d" if null }}.', "{} c ."),
        ("{{ yes ~ tags ~ n }} {{ yes | upper }} {{ (n > 1) }}", 'true["b","A","b"]7 TRUE true'),
        ("{{ tags | unique | sort | join('+') }} {{ tags | length }}{{ tags | first }}{{ tags[-2] }}", "A+b 3bA"),
        ("{{ order.items | map(attribute='price') | sum }} {{ [n, 10] | max }} {{ tags | min }}", "3.5 10 A"),
        ("{{ '%.2f %s' | format(n, yes) }} {{ (n / 3) | round(2) }} {{ '-3.5' | abs | int }}", "7.00 true 2.33 3"),
        ("{{ 'ab cd ef gh' | truncate(9) | title }} {{ 'a\\nb' | indent(1) | replace('a', n) }}", "Ab Cd... 7\n b"),
        ("{{ null | tojson }} {{ empty | tojson }} {{ tags | reverse | last | capitalize }}", 'null "" B'),
        ("{{ (null is none) }} {{ (prices['x'] is defined) }} {{ (1 < n < 5) }}", "true false false"),
        ("{{ (code is startingwith '{') }} {{ (n is divisibleby 7) }} {{ (n is even) }}", "true true false"),
        ("{% if yes %}{{ code }}{% endif %} {{ code | trim }}", "{{ n }}{% if n %} {{ n }}{% if n %}"),
        (
            '{# a #}{%d} {% of n %}\\{%d} {{"a": {"b": {{ n | abs }}}}}',
            '{# a #}{%d} {% of n %}\\{%d} {{"a": {"b": 7}}}',
        ),
        ("\\{% if n %}\\{{ n }}{% raw %}{{ x }}{% if %}{% endraw %}{{ n }}", "{% if n %}{{ n }}{{ x }}{% if %}7"),
    ],
)
def test_a_template_is_rendered(prompt, wanted):
    assert rendered(prompt) == wanted


def test_a_cells_python_attributes_are_out_of_reach():
    prompt = "{% set o = order %}{{ o.keys | default(1) }}{{ o.__class__ | default(2) }}{{ o.held | default(3) }}"
    assert rendered(prompt) == "123"


NAMES = ["7", "a (1)", "first-name", "price - tax", "Yes or No", "a|b", "true", "loop", "range", "名字", "it's"]
SPELLED_AS_EXPRESSIONS = ["artist|title", "items[0]", '"a"', "(n)", "a~b", "x-ray"]


@pytest.mark.parametrize("name", NAMES + SPELLED_AS_EXPRESSIONS)
@pytest.mark.parametrize("frame", ["%s", "{%% for x in [1] %%}%s{%% endfor %%}"])
def test_any_name_is_a_column(name, frame):
    prompt = frame % f"{{{{ {name.swapcase() if name.isalpha() else name} }}}}"
    for content in (jsonl({name: "cell"}), as_parquet(pa.table({name: ["cell"]}))):
        assert planned(content, prompt=prompt) == ["cell"]


@pytest.mark.parametrize("name", NAMES + SPELLED_AS_EXPRESSIONS)
def test_the_advice_for_a_null_works(name):
    error = rendered(from_plain(f"{{{{ {name} }}}}"), {name: None})
    assert rendered(error.partition(" write ")[2], {name: None}) == "none."


def test_cells_print_alike_everywhere():
    cells = {
        "price": [Decimal("1.10")],
        "whole": [2.0],
        "day": [datetime.date(2026, 3, 1)],
        "yes": [False],
        "nested": [{"a": [Decimal("2.50"), None], "b": "é"}],
    }
    typed = as_parquet(pa.table({name: [values] for name, values in cells.items()}))
    loose = jsonl({"big": [10**60], "half": ["\ud83d"], "inf": [float("inf")]})
    for content, names in ((typed, cells), (loose, ["big", "half", "inf"])):
        for name in names:
            looped = planned(content, prompt=f"{{% for x in {name} %}}{{{{ x | default('-') }}}}{{% endfor %}}")
            assert looped == planned(content, prompt=f"{{{{ {name}.0 }}}}")


@pytest.mark.parametrize(
    "expression",
    [
        "X",
        "X | upper",
        "'a' ~ X",
        "(X + 1)",
        "(X < 1)",
        "X | int",
        "'%s' | format(X)",
        "X[:2]",
        "X | split",
        "(X or X)",
    ],
)
@pytest.mark.parametrize("name", ["null", "nan"])
def test_a_null_is_never_printed(expression, name):
    error = rendered(f"{{% if yes %}}{{{{ {expression.replace('X', name)} }}}}{{% endif %}}")
    advice = f'To give it a default, write {{{{ {name} | default("none") }}}}.'
    assert error == f"missing_field: The field '{name}' is null in this row. {advice}"


@pytest.mark.parametrize(
    ("prompt", "error"),
    [
        ("{{ holes | join }}", "missing_field: The field 'holes.1' is null"),
        ("{{ empty | first }}", "missing_field: The field 'empty.0' is missing"),
        ("{% for c in code %}{% endfor %}", "template_failed: The field 'code' is .* not a list. .*split"),
        ("{% for a, b in tags %}{% endfor %}", "'tags.0' is 'b' in this row, which is not a list of 2"),
        ("{% if empty > 1 %}{% endif %}", "'empty' is '' in this row, which is not a number"),
        ("{{ ('x' * 10**10 ~ n) }}", "is 'x' in this row, which is not a number"),
        ("{% set a = [tags, tags] %}", "as an item in"),
        ("a\n {{ (n / 0) }}", r"in {{ \(n / 0\) }} at line 2, character 2: unable to calculate"),
        ("{{ code | split('') }}", "template_failed: .* empty separator"),
    ],
)
def test_a_row_fails_with_the_cause(prompt, error):
    assert re.search(error, rendered(prompt))


def test_the_text_of_a_csv_cell_is_read_by_what_it_spells():
    content = 'n,most,ok,tags,note\n9,10,FALSE,"[""a"",2]",\n100,20,true,,"x,y"\n'
    prompt = (
        "{{ (n > 50) }} {{ (n > most) }} {{ (n == 9) }} {{ 'y' if ok else 'n' }} {{ tags | join('+') }} "
        "{{ note | split(',') | length }} {{ note | default('-') }}"
    )
    assert planned(content, prompt=prompt) == ["false false true n a+2 0 -", "true true false y  2 x,y"]


def test_a_default_serves_a_field_that_some_rows_lack():
    assert planned(jsonl({"id": 1}, {"note": "a"}), prompt="{{ note | default('-') }}") == ["-", "a"]


@pytest.mark.parametrize(
    ("prompt", "error"),
    [
        ("a\n {% if n %}b", r"{% if n %} at line 2, character 2. It has no {% endif %}"),
        ("{% if n }} b", "at line 1, character 1. The tag has no closing"),
        ("{% if n %}{% endfor %}", "First close {% if n %}"),
        ("{{ n }}{% endif %}", "character 8. It belongs to no open {% if %}"),
        ("{% if %}{% endif %}", "cannot be read: unexpected end"),
        ("{% if Ticket text %}{% endif %}", r"unexpected 'text'. .* column\("),
        ("{% if n %}{% else if n %}{% endif %}", "Nothing may follow else"),
        ("{% if n %}{% else %}{% elif n %}{% endif %}", "comes after"),
        ("a {{ }}", "empty placeholder at character 3"),
        ("{% raw %}{{ n }}", "no {% endraw %}"),
        ("{% break %}", "outside any loop"),
        *[(f"{{% {tag} 'a' %}}", "cannot use this tag") for tag in ("include", "import", "extends", "macro")],
        ("{% for t in tags recursive %}{% endfor %}", "unexpected 'recursive'"),
        ("{% if code.upper() %}{% endif %}", "use a filter"),
        ("{% if code | replace('a') %}{% endif %}", "replace takes old, new"),
        ("{{ code | uppr }}", r"no column or field 'code \| uppr'.* There is no filter 'uppr'"),
        ("{{ n * 2 }}", r"put it in parentheses: {{ \(n \* 2\) }}"),
        ("{% if yes %}{% else %}{{ nn | default(1) }}{% endif %}", "no column or field 'nn'. Its columns are: "),
        pytest.param("{% if n %}" * 101, "may nest 100 deep", id="blocks"),
        pytest.param("{% if n %}" + "{% elif n %}" * 100, "may nest 100 deep", id="branches"),
        pytest.param("{% set a = " + "(" * 5000 + "n" + ")" * 5000 + " %}", "nests too deeply", id="brackets"),
        pytest.param("{% set a = n" + "+1" * 200 + " %}", "recursion limits", id="sums"),
        pytest.param("{{ n | abs }}" + "{{ n }}" * 5000, "5,000 placeholders", id="placeholders"),
        pytest.param("{{ n | abs }}" * 2000, "20,000 characters", id="length"),
    ],
)
def test_a_mistake_is_refused_with_its_place(prompt, error):
    for content in (jsonl(ROW), "yes,n,code\n1,2,3\n"):
        with pytest.raises(BadRequest, match=error):
            planned(content, prompt=prompt)


BOMBS = [
    "{% for a in range(10**18) %}{% endfor %}",
    "{% for a in range(999) %}{% for b in range(999) %}{% for c in range(999) %}{% endfor %}{% endfor %}{% endfor %}",
    "{% for a in range(999) %}{% for b in range(999) %}{% if 'z' in text %}{% endif %}{% endfor %}{% endfor %}",
    "{% set s = text %}" + "{% set s = s ~ s %}" * 60,
    "{% set s = text %}" + "{% set s = s | tojson %}" * 60,
    "{{ text | indent(10**12, true) }}",
    "{{ range(9999) | join(text) }}",
    "{{ text | replace('', text) | replace('', text) }}",
    "{{ '%99999999999s' | format(text) }}",
    "{{ [" + "text," * 2000 + "] | join | replace('a', text) }}",
]


@pytest.mark.parametrize("size", [1000, 500_000])
@pytest.mark.parametrize("prompt", BOMBS, ids=range(len(BOMBS)))
def test_a_row_that_takes_too_much_work_fails_alone(prompt, size):
    began = time.process_time()
    row = {"text": "a\n" * (size // 2), "n": 1}
    bomb, spared = planned(jsonl(row, {"n": 0}), 10**6, prompt=f"{{% if n %}}{prompt}{{% endif %}}ok")
    assert (bomb.partition(":")[0], spared) == ("template_too_costly", "ok")
    assert time.process_time() - began < 5


def test_the_size_limit_counts_what_is_printed_in_all_messages():
    prompt = "{% for i in range(n) %}é{{ a }}{% endfor %}{% if not n %}" + "x" * 2000 + "{% endif %}"
    content = jsonl({"n": 9, "a": "a" * 98}, {"n": 9, "a": "a" * 99})
    assert planned(content, system="s" * 100, prompt=prompt) == [("é" + "a" * 98) * 9, TOO_LONG]


def test_a_long_list_can_be_looped_over():
    assert rendered("{% for x in xs %}{{ x }}{% endfor %}", {"id": 1, "xs": [1] * 100_000}) == "1" * 100_000


def test_a_cell_is_cut_before_its_filters_and_a_null_is_left():
    asked = {"prompt": "{{ a | default('none') | upper }}", "truncate": Truncation("a", 2)}
    assert planned(jsonl({"a": "abc"}, {"a": None}), **asked) == ["AB", "NONE"]


def test_only_text_that_every_row_has_counts_as_shared():
    def advice(prompt):
        return list(before_running(JobOptions(input="", model="", prompt=prompt.replace("LONG", "x" * 300))))

    assert advice("{% if a %}LONG{% endif %}{{ b }}") == advice("{% set c = a %}LONG{{ c }}") == []
    assert advice("{% if a %}b{% endif %}LONG")[0].startswith("{{ a }} comes before 300 characters")


def read_plainly(text):
    """The literals and names of a template in the language that had only placeholders."""
    literals, names, at = [""], [], 0
    for token in re.finditer(r"\\\{\{|\{\{(?!\{)([^{}]*)\}\}", text):
        literals[-1] += text[at : token.start()] + ("{{" if token[1] is None else "")
        at = token.end()
        if token[1] is not None:
            names.append(token[1].strip())
            literals.append("")
    literals[-1] += text[at:]
    return literals, names


def test_a_plain_template_keeps_its_meaning():
    parts = [
        *["{{", "{{", "}}", "}}", "{", "}", "\\", "{%", "%}", "-", " ", "\n", '"', "'", "(", ")", "a", "é\ud83d", "~"],
        *["|upper", '|default("', '")', " if ", "{% raw %}", "{% endraw %}", "{% if a %}", "{% endif %}", "{#", "#}"],
        *['column("a")', "{{ a }}", "{{ a|upper }}", '{{ a|default("{") }}', '{{ column("a") }}'],
    ]
    draw = random.Random(0)
    texts = ["".join(draw.choices(parts, k=draw.randint(1, 12))) for _ in range(10_000)]
    for text in [*texts, "{{ a|b }}" * 3000]:
        literals, names = read_plainly(text)
        if all(names):
            template = Template(from_plain(text), "prompt")
            assert (template.literals, template.names, template.program) == (literals, names, None), text


@pytest.mark.parametrize("text", ["{{ a|b }} {{ 7 }}", '{{"a": {"b": {{ it\'s }}}}} \\{{ {%d} {# a #}\n', "{{ a"])
def test_a_template_that_means_the_same_is_not_rewritten(text):
    assert from_plain(text) == text


def test_a_plain_template_needs_no_minijinja():
    code = (
        "import sys; sys.modules['minijinja'] = None; from headrace.jobs.options import JobOptions; "
        "print(JobOptions(input='', model='', prompt='{{ a b }}').names())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a b']\n"
