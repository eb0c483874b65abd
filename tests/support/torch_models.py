"""For the peer suite: what transformers makes of a checkpoint."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def assert_loads_and_answers(checkpoint, tokenizer_folder):
    """Loads as a dense model with exactly the keys that it should have, and still knows a simple fact."""
    model, report = AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(report.values()), report
    assert type(model.model.layers[0].mlp.up_proj) is torch.nn.Linear
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    prompt = tokenizer("Question: What is the capital of France?\nAnswer:", return_tensors="pt")
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=12, do_sample=False)[0])
