"""Shares prompts' prefixes to the token, where vLLM shares only whole blocks."""

# A request takes part if its `extra_args` have this mark, which a row's `vllm_xargs` put there.
MARK_KEY = "headrace_prefixes"
MARK = {MARK_KEY: 1}
AS_FIELD = {"vllm_xargs": MARK}
