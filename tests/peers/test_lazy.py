"""from_pretrained(lazy=True) gives a model that does what the dense one does."""

import copy
import json
import re

import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import qfs
from qfs.torch import PackedTensor
from support.decoding import recorded_reads
from support.recorded_cases import recorded_cases, source_and_options

TOKENS = torch.tensor([[1, 5, 9, 2, 7, 3]])


def packed_names(model):
    return {name for name, weight in model.named_parameters() if isinstance(weight, PackedTensor) and weight.is_packed}


@pytest.mark.filterwarnings("ignore::qfs.ModelWarning")
@pytest.mark.parametrize("case", recorded_cases(), ids=lambda case: f"{case.parent.name}/{case.name}")
def test_a_case_gives_its_recorded_outputs(case):
    source, options = source_and_options(case)
    try:
        qfs.open(source, **options).checkpoint  # noqa: B018
    except qfs.Error as error:
        assert case.parent.parent.name == "next", error
        pytest.skip("it has no checkpoint")
    model = qfs.from_pretrained(source, lazy=True, dtype="float32", attn_implementation="eager", **options)
    recorded = json.loads((case / "logits.json").read_text())
    with torch.no_grad():
        output = model(**{key: torch.tensor([ids]) for key, ids in recorded.items() if key.endswith("_ids")})
    got = (output.logits if "logits" in output else output.last_hidden_state)[0, -1]
    want = torch.tensor(recorded["last_logits"])
    assert (got - want).abs().max() <= 1e-4 * want.abs().max()
    matrices = {name for name, weight in model.named_parameters() if weight.ndim > 1 and "pooler." not in name}
    assert packed_names(model) == matrices


def test_it_generates_the_dense_models_tokens(quantized):
    tokenizer = qfs.from_pretrained(quantized, AutoTokenizer, lazy=True)
    prompts = tokenizer(
        ["The capital of France is", "One, two,"], padding=True, padding_side="left", return_tensors="pt"
    )
    dense, lazy = (qfs.from_pretrained(quantized, dtype="float32", lazy=each) for each in (False, True))
    want = dense.generate(**prompts, max_new_tokens=8, do_sample=False)
    with torch.inference_mode():
        assert torch.equal(lazy.generate(**prompts, max_new_tokens=8, do_sample=False), want)
    assert "Paris" in tokenizer.decode(want[0]) and lazy.lm_head.weight is lazy.model.embed_tokens.weight


def save_tiny(folder, kind, **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, num_attention_heads=2, num_key_value_heads=2, **settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture
def llama(tmp_path):
    return save_tiny(tmp_path / "llama", "llama", tie_word_embeddings=True, attention_bias=True)


@pytest.fixture
def mixtral(tmp_path):
    return save_tiny(tmp_path / "mixtral", "mixtral", num_local_experts=8, num_experts_per_tok=2)


@pytest.mark.parametrize("implementation", [None, "eager", "grouped_mm", "batched_mm"])
def test_a_token_decodes_only_its_experts(implementation, mixtral):
    dense = qfs.from_pretrained(mixtral)
    with recorded_reads() as reads:
        lazy = qfs.from_pretrained(mixtral, lazy=True, experts_implementation=implementation)
        got = lazy(TOKENS[:, :1]).logits
    torch.testing.assert_close(got, dense(TOKENS[:, :1]).logits)
    experts = {found[0] for name, _ in reads if (found := re.match(r".*experts\.\d+", name))}
    assert len(experts) == 2 * 2


def with_lora(model):
    torch.manual_seed(0)
    return peft.get_peft_model(
        model, peft.LoraConfig(r=2, target_modules=["q_proj", "o_proj"], init_lora_weights=False)
    )


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_lora_gradients_equal_the_dense_models(name, checkpointing, request, tmp_path):
    gradients = []
    for lazy in False, True:
        base = qfs.from_pretrained(request.getfixturevalue(name), lazy=lazy)
        packed_before = len(packed_names(base))
        if checkpointing:
            base.gradient_checkpointing_enable()
        model = with_lora(base).train()
        model(TOKENS, labels=TOKENS).loss.backward()
        gradients.append({key: weight.grad for key, weight in model.named_parameters() if weight.grad is not None})
    torch.testing.assert_close(*gradients)
    model.save_pretrained(tmp_path / "adapter")
    assert len(gradients[0]) == 8 and len(packed_names(model)) == packed_before > 0


def test_a_merge_is_a_write_that_works(llama):
    want = with_lora(qfs.from_pretrained(llama)).merge_and_unload()(TOKENS).logits
    with pytest.warns(qfs.ModelWarning, match="now stays dense"):
        merged = with_lora(qfs.from_pretrained(llama, lazy=True)).merge_and_unload()
    torch.testing.assert_close(merged(TOKENS).logits, want)
    assert "model.layers.0.mlp.up_proj.weight" in packed_names(merged)


def test_hooks_copies_and_casts(llama):
    dense, lazy = qfs.from_pretrained(llama), qfs.from_pretrained(llama, lazy=True, device="cpu")
    seen = []
    for model in dense, lazy:
        with model.model.layers[1].mlp.register_forward_hook(lambda module, inputs, output: seen.append(output)):
            model(TOKENS)
    torch.testing.assert_close(*seen)
    twin = copy.deepcopy(lazy).to(torch.float64)
    torch.testing.assert_close(twin(TOKENS).logits, dense.double()(TOKENS).logits)
    assert packed_names(twin) == packed_names(lazy) and twin.lm_head.weight is twin.model.embed_tokens.weight
    assert lazy.dtype == torch.float32 and not any(
        lazy.get_parameter(name).requires_grad for name in packed_names(lazy)
    )


@pytest.mark.filterwarnings("ignore::qfs.ModelWarning")
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_save_pretrained_writes_the_dense_model(name, request, tmp_path):
    source = request.getfixturevalue(name)
    qfs.from_pretrained(source, lazy=True).save_pretrained(tmp_path / "saved")
    assert qfs.diff(source, tmp_path / "saved", progress=False)["identical"]


ON_DISK = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head", "model.layers.0"], "cpu")
ON_DISK["model.layers.1"] = "disk"


@pytest.mark.parametrize("placing", [{"device_map": ON_DISK}, {"device_map": "auto", "max_memory": {"cpu": 70_000}}])
def test_what_goes_to_the_disk_stays_packed(placing, llama, tmp_path):
    model = qfs.from_pretrained(llama, offload_folder=tmp_path / "offload", **placing)
    torch.testing.assert_close(model(TOKENS).logits, qfs.from_pretrained(llama)(TOKENS).logits)
    assert "model.layers.1.mlp.up_proj.weight" in packed_names(model) and not (tmp_path / "offload").exists()
    assert type(model.lm_head.weight) is torch.nn.Parameter and model.lm_head.weight is model.model.embed_tokens.weight


def test_a_map_without_the_disk_is_dense(llama):
    for placing in {"device_map": "auto"}, {"device": "cpu"}:
        assert not packed_names(qfs.from_pretrained(llama, **placing))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"device": "cpu", "device_map": "cpu"}, "both place"),
        ({"device_map": {"model": 0, "lm_head": 1}}, "one device"),
        ({"quantization_config": transformers.BitsAndBytesConfig(load_in_4bit=True)}, "needs dense weights"),
    ],
)
def test_what_cannot_go_with_lazy(arguments, words, llama):
    with pytest.raises(qfs.MisuseError, match=words):
        qfs.from_pretrained(llama, lazy=True, **arguments)
