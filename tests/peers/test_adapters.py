"""Adapters that PEFT made, against its own merges."""

import copy

import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import qfs
from peers.gguf_variants import DENSE, LINEAR, LOCAL, MROPE, QWEN, WIDE, yarn
from support.llama_cpp import convert_without_vocabulary, run_converter
from support.mounting import run_qfs
from support.torch_models import TEXT

IDS = torch.arange(3, 27)[None]


def assert_same_logits(model, reference, ids):
    with torch.no_grad():
        got, want = model.eval()(ids).logits, reference.eval()(ids).logits
    assert (got - want).abs().max() <= 2e-5 * want.abs().max()


def test_qlora(original, tmp_path):
    """The recipe in docs/recipes.md."""
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    base = AutoModelForCausalLM.from_pretrained(original, quantization_config=settings, device_map="cpu")
    base.save_pretrained(tmp_path / "nf4")
    torch.manual_seed(0)
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(peft.prepare_model_for_kbit_training(base, use_gradient_checkpointing=False), config)
    tokenizer, optimizer = AutoTokenizer.from_pretrained(original), torch.optim.AdamW(model.parameters(), 1e-3)
    ids, losses = tokenizer(TEXT, return_tensors="pt").input_ids, []
    for _ in range(4):
        losses.append(model(ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "lora")
    tokenizer.save_pretrained(tmp_path / "lora")

    result = run_qfs(
        "export", tmp_path / "nf4", tmp_path / "tuned", "--dtype", "fp32", "-o", f"adapter={tmp_path}/lora"
    )
    assert not result.stderr
    tuned = AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    dense = qfs.from_pretrained(tmp_path / "nf4", dtype=torch.float32)
    assert_same_logits(tuned, peft.PeftModel.from_pretrained(dense, tmp_path / "lora").merge_and_unload(), ids)
    assert tuned(ids, labels=ids).loss < losses[0] / 2
    assert AutoTokenizer.from_pretrained(tmp_path / "tuned")(TEXT).input_ids == ids[0].tolist()


EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
EVERYTHING = {"target_modules": "all-linear"}
MODELS = {
    "llama": (DENSE, EVERYTHING | {"use_dora": True, "modules_to_save": ["norm", "lm_head"]}),
    "qwen2": (DENSE, {"target_modules": ["k_proj", "embed_tokens"], "bias": "all", "use_rslora": True}),
    "qwen3": (
        WIDE,
        {"target_modules": ["v_proj"], "trainable_token_indices": [5, 20, 4], "alpha_pattern": {r"^.*\.1\..*": 3}},
    ),
    "gpt2": (
        {"vocab_size": 300, "n_embd": 96, "n_layer": 2, "n_head": 3, "n_ctx": 1024},
        EVERYTHING | {"use_dora": True},
    ),
    "qwen3_5_text": (LINEAR | MROPE, EVERYTHING),
    "qwen3_moe": (WIDE | QWEN | {"norm_topk_prob": True, "moe_intermediate_size": 48}, EXPERTS),
    "mixtral": (DENSE | LOCAL, EXPERTS),
    "gpt_oss": (WIDE | LOCAL | yarn(truncate=False) | {"sliding_window": 4, "intermediate_size": 96}, EXPERTS),
}


@pytest.fixture(scope="module")
def tuned(llama_cpp, tmp_path_factory):
    """For each model type, a folder with the original, its GGUF and an adapter; and PEFT's merge."""
    root, merged = tmp_path_factory.mktemp("tuned"), {}
    for model_type, (settings, options) in MODELS.items():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
        )
        model.save_pretrained(root / model_type / "original")
        model = peft.get_peft_model(model, peft.LoraConfig(r=3, **options))
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            parameter.data += torch.randn_like(parameter) * 0.05
        model.save_pretrained(root / model_type / "adapter")
        merged[model_type] = model.merge_and_unload()
    jobs = [[root / name / "original", "--outtype", "f32", "--outfile", root / name / "model.gguf"] for name in MODELS]
    convert_without_vocabulary(llama_cpp, jobs, root)
    return root, merged


@pytest.mark.parametrize("source", ["original", "model.gguf"])
@pytest.mark.parametrize("model_type", MODELS)
def test_peft(tuned, model_type, source):
    folder = tuned[0] / model_type
    model = qfs.from_pretrained(folder / source, adapter=folder / "adapter", dtype=torch.float32)
    assert_same_logits(model, tuned[1][model_type], IDS)


def test_peft_and_its_conversion_merge_alike(quantized, original, llama_cpp, tmp_path):
    """One is merged in the checkpoint and carried back, and the other as stored."""
    config = peft.LoraConfig(r=8, init_lora_weights=False, **EVERYTHING)
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(original), config).save_pretrained(tmp_path / "peft")
    flags = "--base", original, "--outtype", "f32"
    run_converter(llama_cpp, tmp_path / "peft", tmp_path / "lora.gguf", *flags, script="convert_lora_to_gguf.py")
    listings = [
        run_qfs("ls", quantized, "--hash", "--json", "-o", f"adapter={tmp_path / name}").stdout
        for name in ("peft", "lora.gguf")
    ]
    assert listings[0] == listings[1] and listings[0].count('"merged"') == 7 * 30
