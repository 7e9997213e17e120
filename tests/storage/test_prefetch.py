import pytest

from headrace.storage.hub.prefetch import needed_files

SMALL = ["config.json", "tokenizer.model", "modeling.py", "1_Pooling/config.json", "additional_chat_templates/a.jinja"]
UNREAD = ["tf_model.h5", "model.gguf", "onnx/model.onnx", "onnx/config.json", "original/consolidated.00.pth"]


@pytest.mark.parametrize(
    ("weights", "copies"),
    [
        (["model-1.safetensors", "model-2.safetensors"], ["pytorch_model.bin", "checkpoint-5/model.safetensors"]),
        (["pytorch_model.bin"], ["optimizer.pt"]),
        (["model.safetensors", "2_Dense/pytorch_model.bin"], ["pytorch_model.bin"]),
    ],
)
def test_each_folders_weights_are_fetched_in_one_format(weights, copies):
    names = SMALL + weights + copies + UNREAD
    assert needed_files(names, with_weights=True) == SMALL + weights
    assert needed_files(names, with_weights=False) == SMALL
