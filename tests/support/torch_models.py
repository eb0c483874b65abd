"""For the peer suite: what transformers makes of a checkpoint."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = (
    "Paris is the capital of France and its largest city. It lies on the river Seine, in the north of the country. "
    "Millions of people visit it every year to see its museums, its churches and the Eiffel Tower."
)


def assert_models_text_like(checkpoint, original):
    """Loads as a dense model with exactly the keys that it should have, and predicts text nearly as well.

    A model that guesses at random loses about 9 nats a token more than the original."""
    model, report = AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(report.values()), report
    assert type(model.model.layers[0].mlp.up_proj) is torch.nn.Linear
    reference = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(original)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        assert model(ids, labels=ids).loss < reference(ids, labels=ids).loss + 1
