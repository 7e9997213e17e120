from headrace.cli.prompts import describe_prompts


def row(number, *turns, error=None):
    messages = [{"role": role, "content": content} for role, content in turns]
    return {"row": number, "messages": messages or None, "truncated": False, "error": error}


def described(*rows, is_opened=False):
    return "\n".join(describe_prompts(list(rows), is_opened=is_opened)).strip().split("\n\n")


def test_shared_turns_keep_their_place_after_a_system_prompt_that_differs():
    shared, opening = [("user", "Labels:\na"), ("assistant", "a")], ("assistant", "It is")
    rows = [row(n, ("system", f"For {n}"), *shared, ("user", "Same"), opening) for n in (2, 3)]
    assert described(row(1, error="Empty."), *rows, is_opened=True) == [
        "Every row below has these shared turns:\n  user: Labels:\n    a\n  assistant: a",
        "Row 1\n  error: Empty.",
        "Row 2\n  system: For 2\n  (the shared turns)\n  user: Same",
        "Row 3\n  system: For 3\n  (the shared turns)\n  user: Same",
        "Every answer opens with these words, and the model goes on from them:\n  assistant: It is",
    ]


def test_a_chats_own_last_answer_is_no_opening():
    assert described(row(1, ("user", "Hi"), ("assistant", "Hello"))) == ["Row 1\n  user: Hi\n  assistant: Hello"]
