"""DistilBERT's classifiers, which vLLM lacks. They are BERT's, under other names and with no token types."""

from collections.abc import Iterable

import torch

from headrace.workers.engines.vllm.compat import BertForSequenceClassification, VllmConfig

# The parts of DistilBERT's weight names and their BERT equivalents, which are replaced in this order.
_NAMES = {
    "distilbert.": "bert.",
    "transformer.layer": "encoder.layer",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
    "pre_classifier": "bert.pooler.dense",
}


class DistilBertForSequenceClassification(BertForSequenceClassification):  # type: ignore[misc]
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        config = vllm_config.model_config.hf_config
        config.intermediate_size, config.hidden_act = config.hidden_dim, config.activation
        config.layer_norm_eps, config.type_vocab_size = 1e-12, 2
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.bert.pooler.act_fn = torch.nn.ReLU()

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> object:
        no_types = ("bert.embeddings.token_type_embeddings.weight", torch.zeros(2, self.bert.config.hidden_size))
        return super().load_weights([*((_bert_name(name), weight) for name, weight in weights), no_types])


def _bert_name(name: str) -> str:
    for distilbert, bert in _NAMES.items():
        name = name.replace(distilbert, bert)
    return name
