"""from_pretrained gives the models and pipelines that diffusers would load from dense files, or says why not."""

import json
import shutil

import diffusers
import huggingface_hub
import peft
import pytest
import torch
import transformers
from bitsandbytes import functional
from diffusers import AutoencoderKL, FluxTransformer2DModel, UNet2DConditionModel, WanTransformer3DModel
from safetensors.torch import load_file, save_file

import qfs
from qfs.torch import PackedTensor
from support import tiny_diffusers as tiny
from support.decoding import recorded_reads
from support.hub import as_cache_entry
from support.in_process import open_files
from support.mounting import run_qfs
from support.tiny_diffusers import output_of, renamed, save_gguf

WEIGHTS = "diffusion_pytorch_model.safetensors"
PREFIX = "model.diffusion_model."
MODELS = pytest.mark.parametrize("build", [tiny.flux, tiny.wan, tiny.unet, tiny.vae], ids=lambda build: build.__name__)
LAZY_OR_NOT = pytest.mark.parametrize("lazy", [False, True], ids=["dense", "lazy"])
pytestmark = pytest.mark.filterwarnings("error::qfs.ModelWarning")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """The Hub's cache is empty, and a request to the Hub fails before it is sent."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with torch.no_grad():
        yield


def save_as_nf4(model, folder):
    """What diffusers saves for a 4-bit model, which it does only on a GPU. The model gets the rounded values."""
    tensors = dict(model.state_dict())
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            codes, state = functional.quantize_4bit(layer.weight.data, quant_type="nf4")
            layer.weight.data = functional.dequantize_4bit(codes, state).view_as(layer.weight)
            tensors[f"{name}.weight"] = codes
            for part, value in state.as_dict(packed=True).items():
                tensors[f"{name}.weight.{part}"] = value.clone()
    model.save_config(folder)
    settings = diffusers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    edit_json(folder / "config.json", quantization_config=settings.to_dict())
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_folder(model, folder, tensors=None):
    model.save_config(folder)
    save_file(model.state_dict() if tensors is None else tensors, folder / WEIGHTS)
    return folder


def config_of(model, tmp_path):
    model.save_config(tmp_path / "config")
    return tmp_path / "config"


def packed_names(model):
    return {name for name, weight in model.named_parameters() if isinstance(weight, PackedTensor) and weight.is_packed}


def assert_same(loaded, want, lazy=False, dtype=torch.float32):
    """The same class, weights and output, with every matrix and kernel packed or with none."""
    assert type(loaded) is type(want) and not any(module.training for module in loaded.modules())
    weights = {name: torch.tensor(each.tolist(), dtype=each.dtype) for name, each in loaded.state_dict().items()}
    torch.testing.assert_close(weights, dict(want.state_dict()), rtol=0, atol=0)
    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    torch.testing.assert_close(output_of(loaded, dtype), output_of(want, dtype), rtol=tolerance, atol=tolerance)
    packed = {name for name, weight in want.named_parameters() if lazy and weight.ndim > 1}
    assert packed_names(loaded) == packed
    assert {name for name, weight in loaded.named_parameters() if not weight.requires_grad} == packed


@pytest.mark.parametrize("flags", [[], ["--shard-size", "100K"]], ids=["whole", "shards"])
def test_diffusers_loads_the_export_of_a_quantized_folder(flags, tmp_path):
    model = tiny.flux()
    run_qfs("export", save_as_nf4(model, tmp_path / "nf4"), tmp_path / "out", "--dtype", "fp32", *flags)
    assert_same(FluxTransformer2DModel.from_pretrained(tmp_path / "out"), model)
    assert json.loads((tmp_path / "out/config.json").read_text()) == json.loads(model.to_json_string())


@MODELS
@LAZY_OR_NOT
def test_a_quantized_folder(build, lazy, tmp_path):
    model = build()
    source = save_as_nf4(model, tmp_path)
    loaded = qfs.from_pretrained(source, type(model), lazy=lazy, device="cpu", threads=1)
    assert_same(loaded, model, lazy)
    assert loaded.config._name_or_path == str(source)


@MODELS
@LAZY_OR_NOT
def test_a_16_bit_model_is_the_one_that_diffusers_loads(build, lazy, tmp_path):
    model = build()
    want = type(model).from_pretrained(save_folder(model, tmp_path), torch_dtype=torch.bfloat16)
    loaded = qfs.from_pretrained(tmp_path, type(model), torch_dtype=torch.bfloat16, lazy=lazy)
    assert_same(loaded, want, lazy, torch.bfloat16)
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(want.named_buffers()), rtol=0, atol=0)
    assert torch.get_default_dtype() == torch.float32


def test_the_default_is_float32_and_the_class_that_the_config_names(tmp_path):
    model = tiny.vae().bfloat16()
    save_folder(model, tmp_path)
    for cls in None, diffusers.AutoModel:
        assert_same(qfs.from_pretrained(tmp_path, cls), model.float())
    assert qfs.from_pretrained(tmp_path, dtype="fp16").dtype == torch.float16
    edit_json(tmp_path / "config.json", _class_name="WanModel")
    with pytest.raises(qfs.MisuseError, match="names no class"):
        qfs.from_pretrained(tmp_path)


def test_an_overflow_of_float16_gets_a_warning(tmp_path):
    model = tiny.vae()
    model.quant_conv.weight[0, 0] = 1e6
    with pytest.warns(qfs.ModelWarning, match="quant_conv.weight.*overflow"):
        qfs.from_pretrained(save_folder(model, tmp_path), dtype="float16")


@LAZY_OR_NOT
def test_a_vae_with_old_attention_names(lazy, tmp_path):
    model = tiny.vae()
    old = renamed(model.state_dict(), {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"})
    assert_same(qfs.from_pretrained(save_folder(model, tmp_path, old), AutoencoderKL, lazy=lazy), model, lazy)


def test_an_argument_changes_the_config_or_is_refused(tmp_path):
    source = save_folder(tiny.vae(), tmp_path / "vae")
    for config in {}, {"config": source}:
        assert qfs.from_pretrained(source, AutoencoderKL, scaling_factor=3, **config).config.scaling_factor == 3
        with pytest.raises(qfs.MisuseError, match="scale_factor= would have no effect"):
            qfs.from_pretrained(source, AutoencoderKL, scale_factor=3, **config)
    for wrong in {"subfolder": "vae"}, {"variant": "fp16"}, {"device": "gpu"}, {"dtype": {"vae": "float16"}}:
        with pytest.raises(qfs.MisuseError, match=next(iter(wrong))):
            qfs.from_pretrained(source, AutoencoderKL, **wrong)


@pytest.mark.parametrize("is_single_file", [False, True], ids=["folder", "file"])
def test_weights_that_do_not_fit_the_config_are_an_error(is_single_file, tmp_path):
    model = tiny.wan()
    whole = model.state_dict()

    def load(tensors, **arguments):
        if not is_single_file:
            return qfs.from_pretrained(save_folder(model, tmp_path, tensors), WanTransformer3DModel, **arguments)
        save_file(renamed(tensors, tiny.WAN_NAMES), tmp_path / "wan.safetensors")
        config = config_of(model, tmp_path)
        return qfs.from_pretrained(tmp_path / "wan.safetensors", WanTransformer3DModel, config=config, **arguments)

    with pytest.raises(qfs.DamagedError, match=r"lacks 1 of .* 'proj_out.bias'"):
        load({name: value for name, value in whole.items() if name != "proj_out.bias"})
    with pytest.raises(qfs.DamagedError, match=r"'proj_out.bias' with the shape \[3\]; its config expects \[16\]"):
        load(whole | {"proj_out.bias": torch.ones(3)})
    with pytest.raises(qfs.DamagedError, match="'proj_out.bias' as torch.int64"):
        load(whole | {"proj_out.bias": torch.ones(16, dtype=torch.int64)})
    with pytest.raises(qfs.DamagedError, match="no place for 27 of the tensors, such as 'blocks.1."):
        load(tiny.wan(layers=2).state_dict())
    assert_same(load(whole | {"ema.decay": torch.ones(())}, ignore_tensors="ema.*"), model)
    # The class itself says that it has no use for this one.
    assert_same(load(whole | {"blocks.0.attn2.norm_added_q.weight": torch.ones(32)}), model)


def wan_gguf(model, tmp_path):
    return save_gguf(tmp_path / "wan-Q8_0.gguf", renamed(model.state_dict(), tiny.WAN_NAMES), "wan")


@LAZY_OR_NOT
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_gguf_is_what_from_single_file_makes_of_its_values(dtype, lazy, tmp_path):
    model = tiny.wan()
    config = str(config_of(model, tmp_path))
    original = renamed(model.state_dict(), tiny.WAN_NAMES)
    want = WanTransformer3DModel.from_single_file(original, config=config, torch_dtype=dtype)
    with recorded_reads() as reads:
        loaded = qfs.from_pretrained(wan_gguf(model, tmp_path), type(model), config=config, dtype=dtype, lazy=lazy)
    decoded = sum(weight.numel() for weight in model.parameters() if not lazy or weight.ndim == 1)
    assert sum(count for _, count in reads) == decoded
    assert_same(loaded, want, lazy, dtype)
    assert torch.equal(loaded.blocks[0].scale_shift_table, model.blocks[0].scale_shift_table)


@LAZY_OR_NOT
def test_fused_weights_stay_packed_through_the_converter(lazy, tmp_path):
    model = tiny.flux(single_layers=0)
    tensors = renamed(model.state_dict(), tiny.FLUX_NAMES)
    for kind in "weight", "bias":
        for attention in "double_blocks.0.img_attn", "double_blocks.0.txt_attn":
            tensors[f"{attention}.qkv.{kind}"] = torch.cat([tensors.pop(f"{attention}.{x}.{kind}") for x in "qkv"])
        tensors[f"final_layer.adaLN_modulation.1.{kind}"] = tensors[f"final_layer.adaLN_modulation.1.{kind}"].roll(
            32, 0
        )
    # The converter insists on a single block of FLUX's true width, which the tiny model then has no place for.
    for part in "modulation.lin", "linear1", "linear2":
        tensors |= {f"single_blocks.0.{part}.{kind}": torch.zeros(7 * 3072) for kind in ("weight", "bias")}
    tensors |= {f"single_blocks.0.norm.{part}_norm.scale": torch.zeros(16) for part in ("query", "key")}
    arguments = {"config": config_of(model, tmp_path), "lazy": lazy, "ignore_tensors": ["single_blocks.*"]}

    loaded = qfs.from_pretrained(save_gguf(tmp_path / "a.gguf", tensors, "flux"), type(model), **arguments)
    assert_same(loaded, model, lazy)
    if lazy:
        with pytest.warns(qfs.ModelWarning, match="qkv"):
            loaded.transformer_blocks[0].attn.to_q.weight.zero_()
        assert packed_names(loaded) >= {f"transformer_blocks.0.attn.to_{x}.weight" for x in "kv"}

    # diffusers itself drops this one without a word.
    extra = tensors | {"double_blocks.0.gate.weight": torch.ones(3)}
    with pytest.raises(qfs.DamagedError, match="no place for 1 of the tensors, such as 'double_blocks.0.gate.weight'"):
        qfs.from_pretrained(save_gguf(tmp_path / "b.gguf", extra, "flux"), type(model), **arguments)
    del tensors["img_in.bias"]
    with pytest.raises(qfs.DamagedError, match="lacks a weight .*'img_in.bias'"):
        qfs.from_pretrained(save_gguf(tmp_path / "c.gguf", tensors, "flux"), type(model), **arguments)


@LAZY_OR_NOT
def test_each_model_of_a_file_that_holds_several(lazy, tmp_path):
    unet, vae = tiny.unet(), tiny.vae()
    tensors = {PREFIX + name: value for name, value in renamed(unet.state_dict(), tiny.UNET_NAMES).items()}
    for name, value in renamed(vae.state_dict(), tiny.VAE_NAMES).items():
        is_convolution = "attn_1" in name and value.ndim == 2
        tensors[f"first_stage_model.{name}"] = value[..., None, None] if is_convolution else value
    save_file(tensors, tmp_path / "sd.safetensors")
    for name, model, other in ("unet", unet, "first_stage_model."), ("vae", vae, PREFIX):
        model.save_config(tmp_path / "configs" / name)
        arguments = {"config": tmp_path / "configs", "subfolder": name, "lazy": lazy}
        with pytest.warns(qfs.ModelWarning, match=f"does not use .* such as '{other}"):
            assert_same(qfs.from_pretrained(tmp_path / "sd.safetensors", type(model), **arguments), model, lazy)


@LAZY_OR_NOT
def test_a_converter_may_discard_a_tensor_or_compute_with_one(lazy, tmp_path, monkeypatch):
    row = diffusers.loaders.single_file_model.SINGLE_FILE_LOADABLE_CLASSES["WanTransformer3DModel"]
    rename = row["checkpoint_mapping_fn"]

    def convert(checkpoint, **arguments):
        del checkpoint["pos_embed"]
        checkpoint["head.head.bias"] = checkpoint["head.head.bias"] / 2
        return rename(checkpoint, **arguments)

    monkeypatch.setitem(row, "checkpoint_mapping_fn", convert)
    model = tiny.wan()
    tensors = renamed(model.state_dict(), tiny.WAN_NAMES)
    tensors |= {"pos_embed": torch.ones(3), "head.head.bias": tensors["head.head.bias"] * 2}
    source = save_gguf(tmp_path / "m.gguf", tensors, "wan")
    with pytest.warns(qfs.ModelWarning, match="does not use 1 of the tensors, such as 'pos_embed'"):
        assert_same(qfs.from_pretrained(source, type(model), config=config_of(model, tmp_path), lazy=lazy), model, lazy)


def test_a_scaled_fp8_file_of_comfyui(tmp_path):
    model, tensors = tiny.wan(), {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    for name, weight in renamed(model.state_dict(), tiny.WAN_NAMES).items():
        tensors[name] = weight
        if weight.ndim == 2:
            tensors[name] = (weight * 64).to(torch.float8_e4m3fn)
            tensors[name.removesuffix("weight") + "scale_weight"] = torch.tensor(1 / 64)
            tensors[name.removesuffix("weight") + "scale_input"] = torch.tensor(1.0)
            weight.copy_(tensors[name].float() / 64)
    save_file(renamed(tensors, {"^": PREFIX}), tmp_path / "fp8.safetensors")
    loaded = qfs.from_pretrained(
        tmp_path / "fp8.safetensors", type(model), config=config_of(model, tmp_path), lazy=True
    )
    assert_same(loaded, model, lazy=True)


def test_the_prefix_of_the_names_is_optional(tmp_path):
    model = tiny.unet()
    bare = save_gguf(tmp_path / "bare.gguf", renamed(model.state_dict(), tiny.UNET_NAMES), "sd1")
    prefixed = save_gguf(tmp_path / "prefixed.gguf", renamed(model.state_dict(), {"^": PREFIX}), "sd1")
    for source in bare, prefixed:
        assert_same(qfs.from_pretrained(source, UNet2DConditionModel, config=config_of(model, tmp_path)), model)


def test_an_original_config(tmp_path):
    model = tiny.vae()
    save_file(renamed(model.state_dict(), tiny.VAE_NAMES), tmp_path / "vae.safetensors")
    sizes = {"ch": 32, "ch_mult": [1], "in_channels": 3, "out_ch": 3, "z_channels": 4, "num_res_blocks": 1}
    settings = {"first_stage_config": {"params": {"ddconfig": sizes | {"resolution": 8}}}}
    (tmp_path / "ldm.yaml").write_text(json.dumps({"model": {"params": settings}}))
    arguments = {"original_config": tmp_path / "ldm.yaml", "scaling_factor": 3}
    loaded = qfs.from_pretrained(tmp_path / "vae.safetensors", AutoencoderKL, **arguments)
    assert loaded.config.scaling_factor == 3
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    # Beside an original config, diffusers does not apply the constructor's arguments.
    with pytest.raises(qfs.MisuseError, match="act_fn="):
        qfs.from_pretrained(tmp_path / "vae.safetensors", AutoencoderKL, act_fn="relu", **arguments)


def test_without_a_config_nothing_is_downloaded_unasked(tmp_path, monkeypatch):
    model, requests = tiny.wan(), []
    source = wan_gguf(model, tmp_path)
    download = diffusers.configuration_utils.hf_hub_download

    def recorded(repository, **arguments):
        requests.append((repository, bool(arguments["local_files_only"])))
        return download(repository, **arguments)

    monkeypatch.setattr(diffusers.configuration_utils, "hf_hub_download", recorded)
    for arguments in {}, {"local_files_only": False}:
        with pytest.raises(qfs.NotFoundError, match="pass config="):
            qfs.from_pretrained(source, WanTransformer3DModel, **arguments)
    assert [is_local for _, is_local in requests] == [True, False]

    model.save_config(tmp_path / "repository/transformer")
    as_cache_entry(tmp_path / "repository", tmp_path / "hub", requests[0][0])
    with pytest.warns(qfs.ModelWarning, match="guessed its config"):
        assert_same(qfs.from_pretrained(source, WanTransformer3DModel), model)


def test_what_a_single_file_cannot_be_loaded_as(tmp_path):
    model = tiny.wan()
    source, config = wan_gguf(model, tmp_path), config_of(model, tmp_path)
    with pytest.raises(qfs.UnsupportedError, match="UNet2DModel from a single file"):
        qfs.from_pretrained(source, diffusers.UNet2DModel)
    with pytest.raises(qfs.MisuseError, match="is no pipeline; load it with a model class"):
        qfs.from_pretrained(source, diffusers.WanPipeline)
    with pytest.raises(qfs.MisuseError, match="config= is a FrozenDict"):
        qfs.from_pretrained(source, type(model), config=model.config)
    for arguments in {}, {"config": config}:
        with pytest.raises(qfs.MisuseError, match="subfolder=transformer_2 is neither"):
            qfs.from_pretrained(source, type(model), subfolder="transformer_2", **arguments)


def test_a_lazy_model_is_cast_and_moved_and_closes_its_files(tmp_path):
    model = tiny.unet()
    source = save_folder(model, tmp_path)
    before = open_files()
    dense = qfs.from_pretrained(source)
    assert open_files() <= before
    lazy = qfs.from_pretrained(source, lazy=True)
    assert_same(lazy.to("cpu", torch.bfloat16), dense.to("cpu", torch.bfloat16), True, torch.bfloat16)
    assert_same(lazy.float(), dense.float(), True)
    torch.testing.assert_close(output_of(lazy.to(memory_format=torch.channels_last)), output_of(dense))
    assert {weight.device.type for weight in qfs.from_pretrained(source, device="meta").parameters()} == {"meta"}


def test_diffusers_own_rearrangements_keep_a_lazy_models_values(tmp_path):
    model = tiny.flux()
    source = save_folder(model, tmp_path)
    fused, offloaded = qfs.from_pretrained(source, lazy=True), qfs.from_pretrained(source, lazy=True)
    fused.fuse_qkv_projections()
    offloaded.enable_group_offload(torch.device("cpu"), offload_type="leaf_level")
    for changed in fused, offloaded, offloaded:
        torch.testing.assert_close(output_of(changed), output_of(model), rtol=1e-4, atol=1e-4)
    assert len(packed_names(offloaded)) == sum(weight.ndim > 1 for weight in model.parameters())


def test_a_lora_trains_on_packed_convolutions_and_matrices(tmp_path):
    source, gradients = save_folder(tiny.unet(), tmp_path), []
    for lazy in False, True:
        model = qfs.from_pretrained(source, lazy=lazy)
        torch.manual_seed(0)
        model.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q", "conv1"], init_lora_weights=False))
        with torch.enable_grad():
            output_of(model).square().mean().backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters() if "lora_" in name})
    torch.testing.assert_close(*gradients)
    assert "mid_block.resnets.0.conv1.base_layer.weight" in packed_names(model)


def image_of(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    generator = torch.Generator().manual_seed(1)
    return pipeline("a b", height=8, width=8, num_inference_steps=2, generator=generator, output_type="pt").images


@pytest.fixture
def saved(tmp_path):
    """A Stable Diffusion pipeline, and its folder, where the UNet is in NF4."""
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=4, bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes)
    vocabulary = {word: number for number, word in enumerate(words)}
    pipeline = diffusers.StableDiffusionPipeline(
        vae=tiny.vae(),
        unet=tiny.unet(),
        text_encoder=transformers.CLIPTextModel(config).eval(),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=8),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    source = tmp_path / "pipeline"
    pipeline.save_pretrained(source)
    shutil.rmtree(source / "unet")
    save_as_nf4(pipeline.unet, source / "unet")
    return pipeline, source


@LAZY_OR_NOT
def test_a_pipeline(lazy, saved):
    pipeline, source = saved
    want = image_of(pipeline)
    for cls in None, diffusers.DiffusionPipeline, type(pipeline), diffusers.AutoPipelineForText2Image:
        loaded = qfs.from_pretrained(source, cls, lazy=lazy, device="cpu")
        assert type(loaded) is type(pipeline)
        torch.testing.assert_close(image_of(loaded), want, rtol=1e-4, atol=1e-4)
        assert [bool(packed_names(part)) for part in (loaded.unet, loaded.vae, loaded.text_encoder)] == [lazy] * 3
        assert loaded.name_or_path == loaded.tokenizer.name_or_path == str(source)


def test_a_pipelines_export_and_its_components(saved, tmp_path):
    pipeline, source = saved
    run_qfs("export", source, tmp_path / "out", "--dtype", "fp32")
    exported = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(image_of(exported), image_of(pipeline))
    assert_same(qfs.from_pretrained(source, UNet2DConditionModel, subfolder="unet"), pipeline.unet)
    assert_same(qfs.from_pretrained(source, AutoencoderKL, subfolder="vae", config=source), pipeline.vae)
    assert type(qfs.from_pretrained(source, subfolder="text_encoder")) is transformers.CLIPTextModel
    assert qfs.from_pretrained(source, diffusers.DDIMScheduler, subfolder="scheduler").config.steps_offset == 1
    with pytest.raises(qfs.MisuseError, match="subfolder= with one of text_encoder, unet, vae"):
        qfs.from_pretrained(source, AutoencoderKL)
    with pytest.raises(qfs.MisuseError, match="subfolder=vea is no component"):
        qfs.from_pretrained(source, AutoencoderKL, subfolder="vea", config=source / "vae")
    with pytest.raises(qfs.MisuseError, match="no model_index.json"):
        qfs.from_pretrained(source / "unet", diffusers.DiffusionPipeline)


def test_a_pipelines_dtypes(saved):
    def dtypes(**arguments):
        loaded = qfs.from_pretrained(saved[1], **arguments)
        return [str(part.dtype).removeprefix("torch.") for part in (loaded.unet, loaded.vae, loaded.text_encoder)]

    edit_json(saved[1] / "text_encoder/config.json", dtype="float16")
    assert dtypes() == ["float32"] * 3
    assert dtypes(torch_dtype=torch.bfloat16) == ["bfloat16"] * 3
    assert dtypes(dtype={"vae": torch.float32, "default": torch.float16}) == ["float16", "float32", "float16"]
    with pytest.raises(qfs.MisuseError, match="'transformer'"):
        dtypes(dtype={"transformer": torch.float16})


def test_a_component_that_is_passed_is_not_read(saved):
    pipeline, source = saved
    with recorded_reads() as reads:
        loaded = qfs.from_pretrained(source, unet=pipeline.unet, text_encoder=None)
    assert loaded.unet is pipeline.unet and loaded.text_encoder is None
    assert {name.partition("/")[0] for name, _ in reads} == {"vae"}
    with pytest.raises(qfs.MisuseError, match="transformer= would have no effect"):
        qfs.from_pretrained(source, transformer=pipeline.unet)


def test_no_component_is_made_up(saved):
    _, source = saved
    edit_json(source / "model_index.json", text_encoder=["transformers", "CLIPTextModelWithProjection"])
    with pytest.raises(qfs.DamagedError, match="text_projection"):
        qfs.from_pretrained(source)
    (source / "vae" / WEIGHTS).unlink()
    with pytest.warns(qfs.ModelWarning), pytest.raises(qfs.UnsupportedError, match="component vae"):
        qfs.from_pretrained(source, diffusers.DiffusionPipeline)


def test_diffusers_loads_and_fuses_a_lora_in_a_lazy_pipeline(saved, tmp_path):
    pipeline, source = saved
    plain = image_of(pipeline)
    pipeline.unet.add_adapter(
        peft.LoraConfig(r=2, lora_alpha=2, target_modules=["to_v", "conv1"], init_lora_weights=False)
    )
    layers = peft.get_peft_model_state_dict(pipeline.unet)
    pipeline.save_lora_weights(tmp_path / "lora", unet_lora_layers=layers)
    want = image_of(pipeline)
    assert (want - plain).abs().max() > 0.01

    lazy = qfs.from_pretrained(source, lazy=True)
    count = len(packed_names(lazy.unet))
    lazy.load_lora_weights(tmp_path / "lora")
    torch.testing.assert_close(image_of(lazy), want, rtol=1e-4, atol=1e-4)
    assert len(packed_names(lazy.unet)) == count
    with pytest.warns(qfs.ModelWarning, match="stays dense"):
        lazy.fuse_lora()
    lazy.unload_lora_weights()
    torch.testing.assert_close(image_of(lazy), want, rtol=1e-3, atol=1e-3)
    assert len(packed_names(lazy.unet)) == count - len(layers) // 2


def test_a_lazy_model_can_be_saved(tmp_path):
    model = tiny.vae()
    lazy = qfs.from_pretrained(save_folder(model, tmp_path / "m"), lazy=True)
    with pytest.warns(qfs.ModelWarning, match="stays dense"):
        lazy.save_pretrained(tmp_path / "out")
    torch.testing.assert_close(load_file(tmp_path / "out" / WEIGHTS), dict(model.state_dict()), rtol=0, atol=0)
