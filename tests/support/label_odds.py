"""Each label's probability in plain transformers, with one forward pass for each label.

It runs on the engine's Python. It reads `{"model", "chats", "labels"}` on stdin, and prints two lists of scores:
`among` holds the model to the labels at each token, and `whole` compares the likelihoods of whole answers.
"""

import copy
import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

torch.set_grad_enabled(False)
asked = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(asked["model"])
model = AutoModelForCausalLM.from_pretrained(asked["model"], dtype=torch.float32)
# A chat may end with the opening of its answer. A label then ends as a sentence does, and not with the end token.
is_opened = asked["chats"][0][-1]["role"] == "assistant"
end = tokenizer.encode('".') if is_opened else [tokenizer.eos_token_id]
answers = [[*tokenizer.encode(label, add_special_tokens=False), *end] for label in asked["labels"]]
found = {"among": [], "whole": []}

for chat in asked["chats"]:
    start = {"continue_final_message": is_opened, "add_generation_prompt": not is_opened}
    prompt = tokenizer.apply_chat_template(chat, **start, return_dict=True)["input_ids"]
    # All but the prompt's last token is read once.
    read = model(torch.tensor([prompt[:-1]]), logits_to_keep=1).past_key_values
    among, whole = [], []
    for answer in answers:
        given = torch.tensor([prompt[-1:] + answer[:-1]])
        logits = model(given, past_key_values=copy.deepcopy(read)).logits[0].double()
        share = 1.0
        for at, token in enumerate(answer):
            allowed = sorted({other[at] for other in answers if other[:at] == answer[:at]})
            share *= logits[at, allowed].softmax(0)[allowed.index(token)].item()
        among.append(share)
        whole.append(logits.log_softmax(1)[range(len(answer)), answer].sum())
    found["among"].append(dict(zip(asked["labels"], among, strict=True)))
    found["whole"].append(dict(zip(asked["labels"], torch.stack(whole).softmax(0).tolist(), strict=True)))

print(json.dumps(found))
