"""qfs's lists of model types and of settings, held against the libraries that they describe."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from safetensors.torch import load_file, save_file
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, get_model_conversion_mapping
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES, model_type_to_module_name

import qfs
from models.hf import LAYERS
from peers.tiny_originals import DENSE
from support.containers import write_model

LLAMA, MIXTRAL = ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")
AUTO_CLASSES = transformers.AutoModelForImageTextToText, transformers.AutoModelForCausalLM, transformers.AutoModel
pytestmark = pytest.mark.filterwarnings("ignore::qfs.ModelWarning")


def source_of(model_type):
    folder = Path(transformers.__file__).with_name("models") / model_type_to_module_name(model_type)
    return "".join(path.read_text() for path in folder.glob("modeling_*.py"))


def is_whole_model(model_type):
    """Not a tower, nor a part that no Auto class loads."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    is_tower = re.search("vision|audio|encoder|backbone", model_type)
    return not is_tower and any(config_class in auto._model_mapping for auto in AUTO_CLASSES)


MOE_TYPES = [
    name for name in CONFIG_MAPPING_NAMES if re.search(r"self\.experts\b", source_of(name)) and is_whole_model(name)
]


def empty_model(model_type):
    """None where the default config is too incomplete to build."""
    try:
        config = transformers.AutoConfig.for_model(model_type)
        with torch.device("meta"):
            return next(auto for auto in AUTO_CLASSES if type(config) in auto._model_mapping).from_config(config)
    except (TypeError, AttributeError):
        return None


def joined_projections(model_type, model):
    if model:
        conversions = get_model_conversion_mapping(model)
    else:
        conversions = [
            each
            for name in (model_type, f"{model_type}_text")
            for each in get_checkpoint_conversion_mapping(name) or ()
        ]
    patterns = [
        pattern for each in conversions if getattr(each, "operations", None) for pattern in each.source_patterns
    ]
    return {name for pattern in patterns for name in re.findall(r"experts\\?\.\*\\?\.(\w+)", pattern)}


def verdict(model_type, names, folder, rng):
    layers = {name: LAYERS["compressed-fp8"](8, 8, rng) for name in names}
    tensors = {
        key: part for name, layer in layers.items() for key, part in layer.tensors(f"mlp.experts.0.{name}").items()
    }
    config = {"model_type": model_type, "quantization_config": layers[names[0]].settings}
    with qfs.open(write_model(folder, tensors, config)) as model:
        if model.manifest["warnings"] or "error" in model.manifest["checkpoint"]:
            return "unknown" if model.manifest["warnings"] else "withheld"
        return "fused" if "mlp.experts.gate_up_proj" in model.checkpoint else "as stored"


def test_there_are_many():
    assert len(MOE_TYPES) > 60 and {"gemma4", "mixtral", "gpt_oss"} <= set(MOE_TYPES)


@pytest.mark.parametrize("model_type", MOE_TYPES)
def test_split_experts_stay_just_where_transformers_loads_them(model_type, tmp_path, rng):
    source, model = source_of(model_type), empty_model(model_type)
    joined, is_modular = joined_projections(model_type, model), "Experts(nn.ModuleDict)" in source
    for names in LLAMA, MIXTRAL:
        found = verdict(model_type, names, tmp_path, rng)
        assert found != "unknown", "add it to architectures/registry.c"
        assert (found == "as stored") == (is_modular or names[1] in joined), names
        if found == "fused":
            assert not re.search(r"is_transposed=True|is_concatenated=False", source)
            assert re.search(r"gate, up = .*\.chunk\(2, dim=-1\)|@use_experts_implementation", source)
            parameters = {name.rpartition("experts.")[2] for name, _ in model.named_parameters()} if model else set()
            assert "self.gate_up_proj = nn.Parameter" in source and not parameters & {"gate_up_proj_bias", "gate_proj"}


SMALL = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
TINY = {
    "gemma4_text": {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32,
                    "hidden_size_per_layer_input": 0},
    "granitemoe": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "glm4v_moe_text": SMALL | {"n_routed_experts": 4},
}  # fmt: skip


@pytest.mark.parametrize("model_type", TINY)
def test_transformers_loads_what_qfs_has_fused(model_type, tmp_path):
    config = transformers.AutoConfig.for_model(model_type, **DENSE | TINY[model_type])
    want = transformers.AutoModel.from_config(config)
    tensors = {}
    for name, values in want.state_dict().items():
        parent, _, leaf = name.rpartition(".experts.")
        for expert, matrix in enumerate(values.normal_() if parent else ()):
            parts = zip(LLAMA, matrix.chunk(2), strict=False) if leaf == "gate_up_proj" else [(leaf, matrix)]
            tensors |= {f"{parent}.experts.{expert}.{key}.weight": part.clone() for key, part in parts}
        tensors |= {} if parent else {name: values}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(
        json.dumps(config.to_dict() | {"quantization_config": {"quant_method": "fp8"}})
    )
    assert any(".experts.3." in name for name in load_file(tmp_path / "model.safetensors"))

    got, report = qfs.from_pretrained(tmp_path, transformers.AutoModel, dtype="float32", output_loading_info=True)
    assert not any(report.values()), report
    torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "model_type",
    ["clvp", "decision_transformer", "gpt2", "gpt_bigcode", "gpt_neo", "imagegpt", "openai-gpt", "starcoder2"],
)
def test_a_layer_is_transposed_just_where_transformers_has_a_conv1d(model_type, tmp_path, rng):
    is_conv1d = "self.c_fc = Conv1D(" in source_of(model_type)
    with qfs.open(LAYERS["bnb-nf4"](8, 128, rng).write(tmp_path, module="mlp.c_fc", model_type=model_type)) as model:
        assert model.checkpoint["mlp.c_fc.weight"].shape == ((128, 8) if is_conv1d else (8, 128))


def compressed_settings():
    config = QuantizationConfig(
        config_groups={"group_0": preset_name_to_scheme("W4A16", ["Linear"])}, format="pack-quantized"
    )
    return config.model_dump(mode="json")


WRITERS = {
    "gptq4": lambda: transformers.GPTQConfig(4, dataset="c4", sym=False).to_dict(),
    "awq4": lambda: transformers.AwqConfig().to_dict(),
    "bnb-nf4": lambda: transformers.BitsAndBytesConfig(load_in_4bit=True).to_dict(),
    "fp8-block": lambda: transformers.FineGrainedFP8Config().to_dict(),
    "gpt-oss-mxfp4": lambda: transformers.Mxfp4Config().to_dict(),
    "compressed-int4": compressed_settings,
}


@pytest.mark.parametrize("label", WRITERS)
def test_every_setting_of_a_writer_is_known(label, tmp_path, rng):
    settings = json.loads(json.dumps(WRITERS[label]()))
    # A setting that is null by default counts too.
    settings |= {key: 1 for key, value in settings.items() if value is None and "sparsity" not in key}
    with qfs.open(LAYERS[label](128, 256, rng)._replace(settings=settings).write(tmp_path)) as model:
        assert model.manifest["warnings"] == []
