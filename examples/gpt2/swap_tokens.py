"""Swaps GPT-2's token table in transformers for embshard's, under a budget of a ninth of it, and compares.

The output layer is tied to that table and keeps its weights. So this shows that nothing changes, and saves no memory.
"""

import tempfile

import embshard.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "openai-community/gpt2"

model = AutoModelForCausalLM.from_pretrained(NAME)
prompt = AutoTokenizer.from_pretrained(NAME)("A table that is too large for memory", return_tensors="pt")
strewn = torch.arange(0, model.config.vocab_size, 200).unsqueeze(0)


def results() -> list[torch.Tensor]:
    generated = model.generate(**prompt, max_new_tokens=12, do_sample=False, pad_token_id=0)
    return [model(**prompt).logits, model(strewn).logits, generated]


with tempfile.TemporaryDirectory(dir=".") as folder, torch.no_grad():
    before = results()
    embshard.torch.swap(model, folder, modules=["transformer.wte"], ram="16MiB")
    assert all(ours.equal(theirs) for ours, theirs in zip(results(), before, strict=True))
    print(model.transformer.wte.tables)
    print("The logits have the same bits, and the generated tokens are the same")
