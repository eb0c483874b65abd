"""Image LoRAs that diffusers and LyCORIS made, against their own merges."""

import diffusers
import peft
import pytest
import torch
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint, convert_wan_transformer_to_diffusers
from lycoris.modules import LoConModule, LohaModule, LokrModule
from safetensors.torch import save_file

import qfs


def tiny_flux():
    return diffusers.FluxTransformer2DModel(
        in_channels=8, num_layers=1, num_single_layers=2, attention_head_dim=8, num_attention_heads=2,
        joint_attention_dim=12, pooled_projection_dim=10, axes_dims_rope=(2, 2, 4), guidance_embeds=True,
    )  # fmt: skip


def tiny_unet():
    """It has the kinds of block that SDXL has."""
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16, 16), norm_num_groups=4, cross_attention_dim=12, attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        addition_embed_type="text_time", addition_time_embed_dim=4, projection_class_embeddings_input_dim=12,
    )  # fmt: skip


def randomize(parameters):
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(0.2 * torch.randn_like(parameter))


def assert_same(got, want):
    assert set(got) == set(want)
    for name, values in want.items():
        assert (got[name] - values).abs().max() <= 3e-6 * values.abs().max(), name


def merged_by_qfs(source, adapter):
    with qfs.open(source, adapter=adapter) as model:
        return model.state_dict(dtype=torch.float32)


@pytest.mark.parametrize(
    ("build", "pipeline", "component"),
    [(tiny_flux, "FluxPipeline", "transformer"), (tiny_unet, "StableDiffusionXLPipeline", "unet")],
)
@pytest.mark.parametrize("use_dora", [False, True])
def test_the_loras_of_diffusers(build, pipeline, component, use_dora, tmp_path):
    """Two LoRAs at other strengths, or one DoRA, whose strength PEFT defines otherwise."""
    torch.manual_seed(0)
    model = build()
    model.save_pretrained(tmp_path / "base")
    layers = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear | torch.nn.Conv2d)]
    strengths = {"first": 1.0} if use_dora else {"first": 0.8, "second": -0.5}
    for rank, name in enumerate(strengths, 2):
        config = peft.LoraConfig(r=rank, lora_alpha=5, target_modules=layers, use_dora=use_dora)
        config.use_rslora, config.alpha_pattern = name == "second", {"to_k": 1}
        model.add_adapter(config, name)
        randomize(parameter for path, parameter in model.named_parameters() if f".{name}." in path)
        saved = {
            f"{component}_lora_layers": peft.get_peft_model_state_dict(model, adapter_name=name),
            f"{component}_lora_adapter_metadata": config.to_dict(),
        }
        getattr(diffusers, pipeline).save_lora_weights(tmp_path / name, **saved)
    model.set_adapters(list(strengths), list(strengths.values()))
    model.fuse_lora(adapter_names=list(strengths))
    model.unload_lora()
    adapters = [(tmp_path / name, strength) for name, strength in strengths.items()]
    assert_same(merged_by_qfs(tmp_path / "base", adapters), model.state_dict())


@pytest.mark.parametrize("dora", [{}, {"weight_decompose": True}, {"weight_decompose": True, "wd_on_out": False}])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (LoConModule, {}),
        (LoConModule, {"use_tucker": True, "rs_lora": True}),
        (LohaModule, {}),
        (LohaModule, {"use_tucker": True}),
        (LokrModule, {"factor": 4}),
        (LokrModule, {"factor": 4, "use_tucker": True}),
        (LokrModule, {"decompose_both": True}),
        (LokrModule, {"full_matrix": True}),
    ],
)
@pytest.mark.parametrize("is_convolution", [False, True])
def test_the_modules_of_lycoris(is_convolution, kind, settings, dora, tmp_path):
    """The reference is the forward pass, since merge_to() applies the scale of LoHa and LoKr twice."""
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(48, 64, 3, bias=False) if is_convolution else torch.nn.Linear(48, 64, bias=False)
    save_file({"a.b.weight": layer.weight.detach()}, tmp_path / "base.safetensors")
    module = kind("lycoris_a_b", layer, lora_dim=2, alpha=3, **settings, **dora).eval()
    randomize(module.parameters())
    tensors = {f"lycoris_a_b.{name}": each.detach().contiguous() for name, each in module.state_dict().items()}
    save_file(tensors, tmp_path / "lycoris.safetensors")
    module.apply_to()
    shape = layer.weight.shape
    with torch.no_grad():
        weight = layer(torch.eye(shape[1:].numel()).reshape(-1, *shape[1:])).flatten(1).T.reshape(shape)
    assert_same(merged_by_qfs(tmp_path / "base.safetensors", tmp_path / "lycoris.safetensors"), {"a.b.weight": weight})


def original_unet_names():
    """Each module of tiny_unet() but those inside its transformers, as its authors would name it."""
    resnet = ["in_layers.0", "in_layers.2", "emb_layers.1", "out_layers.0", "out_layers.3", "skip_connection"]
    blocks = [f"input_blocks.{n}" for n in (1, 2, 4, 5, 7, 8)] + [f"output_blocks.{n}" for n in range(9)]
    resnets = [f"{block}.0" for block in blocks] + ["middle_block.0", "middle_block.2"]
    yield from (f"{block}.{leaf}" for block in resnets for leaf in resnet)
    yield from (f"{block}.1.proj_in" for block in [*blocks[2:12], "middle_block"])
    yield from ("input_blocks.0.0", "input_blocks.3.0.op", "input_blocks.6.0.op", "out.0", "out.2")
    yield from ("output_blocks.2.2.conv", "output_blocks.5.2.conv")
    yield from (f"{embedder}.{n}" for embedder in ("time_embed", "label_emb.0") for n in (0, 2))


def original_wan_names():
    yield from (f"blocks.0.{kind}_attn.{leaf}" for kind in ("self", "cross") for leaf in [*"qkvo", "norm_q", "norm_k"])
    yield from (f"blocks.0.{leaf}" for leaf in ("cross_attn.k_img", "cross_attn.v_img", "ffn.0", "ffn.2", "norm3"))
    yield from (f"{embedder}_embedding.{n}" for embedder in ("text", "time") for n in (0, 2))
    yield from ("time_projection.1", "head.head")


@pytest.mark.parametrize(
    ("names", "convert"),
    [
        (original_unet_names, lambda tensors: convert_ldm_unet_checkpoint(tensors, dict(tiny_unet().config))),
        (original_wan_names, convert_wan_transformer_to_diffusers),
    ],
)
def test_the_table_of_names_agrees_with_the_converters(names, convert, tmp_path):
    """A difference on a model of zeros gives the other model, in either direction."""
    torch.manual_seed(0)
    original = {f"{name}.{end}": torch.randn(4) for name in names() for end in ("weight", "bias")}
    converted = convert({f"model.diffusion_model.{name}": each for name, each in original.items()})
    for base, other in (original, converted), (converted, original):
        save_file({name: torch.zeros(4) for name in base}, tmp_path / "base.safetensors")
        keys = {name.replace(".weight", ".diff").replace(".bias", ".diff_b"): each for name, each in other.items()}
        save_file(keys, tmp_path / "diff.safetensors")
        assert_same(merged_by_qfs(tmp_path / "base.safetensors", tmp_path / "diff.safetensors"), base)
