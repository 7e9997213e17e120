"""Chat templates that have each family's markers and switches, and little else."""

_CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
_REPLY = "<|im_start|>assistant\n"
_JSON_CALLS = "{% if tools %}Call as <tool_call>JSON</tool_call>.{% endif %}"
_XML_CALLS = "{% if tools %}Call as <tool_call><function=NAME></function></tool_call>.{% endif %}"
_IS_OFF = "enable_thinking is defined and not enable_thinking"
_NO_THOUGHT = "{{ '<think>\\n\\n</think>\\n\\n' }}"
_OPENING = "{{ '<think>\\n' }}"

# The model opens the tag itself. As with SmolLM3, a system prompt can turn thinking off too.
QWEN3 = (
    f"{_JSON_CALLS}{_CHATML}{_REPLY}"
    f"{{% if ({_IS_OFF}) or '/no_think' in messages[0].content %}}{_NO_THOUGHT}{{% endif %}}"
)
QWEN3_5 = f"{_XML_CALLS}{_CHATML}{_REPLY}{{% if {_IS_OFF} %}}{_NO_THOUGHT}{{% else %}}{_OPENING}{{% endif %}}"
# It has the tags in its vocabulary, and never thinks.
INSTRUCT = _JSON_CALLS + _CHATML + _REPLY + "{{ '' }}"
ALWAYS_THINKING = _CHATML + _REPLY + _OPENING
LLAMA = (
    "Today is {{ strftime_now('%d %b %Y') }}.{% for m in messages %}"
    "{% if m.role == 'tool' %}<|start_header_id|>ipython{% else %}<|start_header_id|>{{ m.role }}{% endif %}\n"
    "{{ m.content }}<|im_end|>{% endfor %}<|start_header_id|>assistant"
)
GEMMA = (
    "{% if enable_thinking %}<|think|>{% endif %}{% if tools %}Call as <|tool_call>call:NAME{}<tool_call|>{% endif %}"
    "{% for m in messages %}<|turn>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|turn>model\n"
    "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}"
)
