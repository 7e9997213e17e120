import json
import os
import time

import litellm

body = {"model": "smol", "messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
line = json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
for provider in ("openai", "hosted_vllm"):
    ours = {
        "custom_llm_provider": provider,
        "api_base": os.environ["OPENAI_BASE_URL"],
        "api_key": os.environ["OPENAI_API_KEY"],
    }
    file = litellm.create_file(file=("in.jsonl", line.encode()), purpose="batch", **ours)
    batch = litellm.create_batch("24h", "/v1/chat/completions", file.id, **ours)
    while batch.status not in ("completed", "failed"):
        time.sleep(0.5)
        batch = litellm.retrieve_batch(batch.id, **ours)
    assert b"Paris" in litellm.file_content(batch.output_file_id, **ours).content
    assert batch.id in [listed.id for listed in litellm.list_batches(**ours).data]
