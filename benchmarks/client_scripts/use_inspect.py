from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import BatchConfig
from inspect_ai.scorer import includes

samples = [
    Sample(f"What is the capital of {land}?", target=city) for land, city in (("France", "Paris"), ("Italy", "Rome"))
]
for responses_api in (False, True):
    (log,) = eval(
        Task(samples, scorer=includes()),
        model="openai/smol",
        model_args={"responses_api": responses_api},
        batch=BatchConfig(size=2, tick=1, send_delay=1),
        max_tokens=24,
        display="plain",
    )
    assert log.status == "success", log.error
    assert len([sample for sample in log.samples if sample.output.completion]) == 2
