"""Making Message Batches, with Anthropic's SDK."""

import base64
import json

import anthropic
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse

from tests.support.cluster import API_KEY, until
from tests.support.media import picture


def batches_of(cluster, key=API_KEY, **options):
    return anthropic.Anthropic(**{"base_url": cluster.url, "api_key": key, **options}).messages.batches


def asking(custom_id, content="Name a colour.", **params):
    params = {"model": "fake", "max_tokens": 16, "messages": [{"role": "user", "content": content}], **params}
    return {"custom_id": custom_id, "params": params}


def image(colour):
    data = base64.b64encode(picture(colour)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def ended(batches, batch_id):
    """Its counts that are not 0, and its results by id. Both are held to the SDK's types, which it does not check."""
    until(lambda: batches.retrieve(batch_id).processing_status == "ended", 120, f"{batch_id} to end")
    batch = MessageBatch.model_validate_json(batches.with_raw_response.retrieve(batch_id).text())
    lines = [json.loads(line.to_json()) for line in batches.results(batch_id)]
    results = {line["custom_id"]: MessageBatchIndividualResponse.model_validate(line).result for line in lines}
    counts = {name: count for name, count in batch.request_counts if count}
    assert len(lines) == len(results) == sum(counts.values())
    assert counts == {name: sum(result.type == name for result in results.values()) for name in counts}
    return counts, results


def run(batches, requests):
    return ended(batches, batches.create(requests=requests).id)
