import os

from bespokelabs import curator

llm = curator.LLM(
    model_name="gpt-4o-mini",
    backend="openai",
    batch=True,
    generation_params={"temperature": 0},
    backend_params={"base_url": os.environ["OPENAI_BASE_URL"], "batch_check_interval": 1, "invalid_finish_reasons": []},
)
answers = llm(["What is the capital of France?", "What is the capital of Italy?"]).dataset["response"]
assert "Paris" in answers[0] and "Rome" in answers[1], answers
