"""Tiny random models go through torch.onnx. A checkpoint must compute what the original does, or be withheld."""

import json
import subprocess

import pytest
import torch
import transformers

from support.model_types import registry_rows
from support.mounting import BUILD

TEXT = {
    "vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "max_position_embeddings": 64, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "use_cache": False,
}  # fmt: skip
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
IMAGE = {
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 16,
    "patch_size": 8,
}  # fmt: skip
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}


def family(head, settings, model_types):
    return dict.fromkeys(model_types.split(), (head, settings))


COMPARED = (
    family("SequenceClassification", TEXT, "bert camembert deberta-v2 distilbert electra mobilebert modernbert mpnet")
    | family("SequenceClassification", TEXT, "nomic_bert roberta xlm-roberta")
    | family("CausalLM", TEXT, "bloom gpt2 gpt_neox opt")
    | family("CausalLM", GROUPED, "granite llama mistral olmo2 phi phi3 qwen2 qwen3 smollm3 stablelm starcoder2")
    | family("CausalLM", GROUPED, "gemma gemma2 gemma3_text")
    | family("ImageClassification", IMAGE, "beit vit")
)
# The newer exporter folds its batch norms into the convolutions, which keep their names.
MODELS = COMPARED | family("ImageClassification", RESNET, "resnet")
EXPORTERS = {
    "torchscript": {"dynamo": False},
    "dynamo": {"dynamo": True, "optimize": False},
    "dynamo-optimized": {"dynamo": True},
}


def export_original(folder, model_type, has_head, exporter):
    """Gives the model's class, its inputs and its first output."""
    head, settings = MODELS[model_type]
    auto = getattr(transformers, f"AutoModelFor{head}" if has_head else "AutoModel")
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **settings), attn_implementation="eager")
    for parameter in model.eval().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if "Image" in head:
        inputs = {"pixel_values": torch.randn(1, 3, 16, 16)}
    else:
        inputs = {"input_ids": torch.randint(3, 99, (1, 12)), "attention_mask": torch.ones(1, 12, dtype=torch.long)}
    # A wrapping module would put its own name before the model's.
    forward = model.forward
    model.forward = lambda *values: forward(**dict(zip(inputs, values, strict=True)))[0]
    model.config.save_pretrained(folder)
    torch.onnx.export(model, tuple(inputs.values()), folder / "model.onnx", verbose=False, **EXPORTERS[exporter])
    return auto, inputs, model(*inputs.values())


def reason_to_withhold(folder):
    result = subprocess.run([BUILD / "qfs", "info", "--json", folder], check=True, capture_output=True)
    return json.loads(result.stdout)["checkpoint"].get("error")


def assert_computes(folder, auto, inputs, want):
    subprocess.run([BUILD / "qfs", "export", "--dtype=fp32", folder, folder / "out"], check=True)
    model, report = auto.from_pretrained(folder / "out", output_loading_info=True, attn_implementation="eager")
    # The graph does not use the pooler of a model without a head.
    assert not [name for name in report["missing_keys"] if not name.startswith("pooler.")]
    torch.testing.assert_close(model(**inputs)[0], want)


@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.parametrize("model_type", COMPARED)
def test_the_checkpoint_computes_what_the_original_does(model_type, has_head, tmp_path):
    # TorchScript folds the one that Gemma adds into its norms, which lose their names.
    exporter = "dynamo" if model_type.startswith("gemma") else "torchscript"
    original = export_original(tmp_path, model_type, has_head, exporter)
    assert not reason_to_withhold(tmp_path)
    assert_computes(tmp_path, *original)


@pytest.mark.parametrize(
    ("model_type", "exporter"),
    [(model_type, "dynamo") for model_type in ("bert", "gpt2", "llama", "modernbert", "qwen3", "vit")]
    + [(model_type, "dynamo-optimized") for model_type in ("bert", "gpt2", "llama", "resnet")],
)
def test_the_newer_exporter_gives_no_wrong_checkpoint(model_type, exporter, tmp_path):
    original = export_original(tmp_path, model_type, True, exporter)
    if not reason_to_withhold(tmp_path):
        assert_computes(tmp_path, *original)


def test_the_registry_trusts_only_the_model_types_here():
    assert {name for name, row in registry_rows().items() if "is_compared_in_onnx" in row} == set(COMPARED)
