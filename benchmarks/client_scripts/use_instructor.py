import time
from typing import Literal

from instructor.batch import BatchProcessor
from pydantic import BaseModel


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


processor = BatchProcessor("openai/smol", Capital)
chats = [[{"role": "user", "content": f"Give the capital of {land} as JSON."}] for land in ("France", "Italy")]
batch_id = processor.submit_batch(processor.create_batch_from_messages(chats, max_tokens=64, temperature=0))
while processor.get_batch_status(batch_id)["status"] not in ("completed", "failed"):
    time.sleep(0.5)
results = processor.get_results(batch_id)
assert [type(result.result) for result in results] == [Capital] * 2, results
