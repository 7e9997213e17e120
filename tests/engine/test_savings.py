"""What planning saves, in tokens computed by real vLLM."""

import random

from tests.support.batches import text_of
from tests.support.real import chat, run


def test_shuffled_rows_compute_each_shared_prefix_once(cluster):
    rng = random.Random(0)
    words = ["river", "mill", "wheel", "grain", "stone", "water", "gate", "flour"]
    # The articles alternate, and together they overflow a float32 cache, so in file order each would be evicted.
    articles = [" ".join(rng.choices(words, k=400)) for _ in range(4)]
    rows = [(article, question) for question in range(4) for article in range(4)]
    batch, output, _ = run(
        cluster, [chat(str(n), f"{articles[a]} Question {q}?", max_tokens=1) for n, (a, q) in enumerate(rows)]
    )
    lengths = {rows[int(line["custom_id"])][0]: line["response"]["body"]["usage"]["prompt_tokens"] for line in output}
    computed = cluster.client.job(batch.id).raw["speed"]["prompt_tokens_computed"]
    assert batch.usage.input_tokens == 4 * sum(lengths.values())
    # A row that starts in the same step as its article's first shares only whole blocks, so it computes its last one.
    assert computed <= sum(length + 3 * (length % 32) for length in lengths.values())


def test_choices_stop_early_and_agree_with_the_grammar(cluster):
    labels = [f"The topic is {topic}, and that is my final answer" for topic in ("cats", "dogs", "money", "weather")]
    topics = ["cats", "dogs", "money", "weather"] * 2
    asked = {"max_tokens": 64, "temperature": 0, "structured_outputs": {"choice": labels}}
    prompts = [f"Note {n} is all about {topic}. What is the topic?" for n, topic in enumerate(topics)]
    # A penalty, even of zero, sends a row through vLLM's own grammar.
    quick, grammar = (
        run(cluster, [chat(str(n), prompt, **asked, **extra) for n, prompt in enumerate(prompts)])
        for extra in ({}, {"presence_penalty": 0})
    )
    assert list(map(text_of, quick[1])) == list(map(text_of, grammar[1]))
    assert len(set(map(text_of, quick[1]))) > 1
    assert quick[0].usage.output_tokens * 2 < grammar[0].usage.output_tokens


def test_choices_do_not_deadlock_a_full_cache(cluster):
    labels = ["a", "a b", "a b c", "a b d", "b c", "b d"]
    # Prompts end at every place in a block, so some row needs a new block between its turns.
    prompts = [f"{n} " + "word " * (n % 32) for n in range(64)]
    rows = [chat(prompt, prompt, structured_outputs={"choice": labels}, temperature=1) for prompt in prompts]
    _, output, errors = run(cluster, rows)
    assert errors == []
    assert {text_of(line) for line in output} <= set(labels)
