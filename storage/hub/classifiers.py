"""A classifier's own labels."""

from headrace.base.settings import ModelSettings
from headrace.storage.hub.model_files import source_files


def labels_of(model: ModelSettings) -> list[str]:
    """The labels in the order of their numbers, or none. Raises NoTokenizer, or Unavailable."""
    overrides = model.vllm_option("hf_overrides")
    config = source_files(model).json("config.json") | (overrides if isinstance(overrides, dict) else {})
    names = config.get("id2label")
    if not isinstance(names, dict):
        # transformers leaves its default names out of the file.
        count = config.get("num_labels", 2)
        if not (config and isinstance(count, int)):
            return []
        return [f"LABEL_{number}" for number in range(count)]
    by_number = {str(number): str(name) for number, name in names.items()}
    return [by_number.get(str(number), str(number)) for number in range(len(names))]
