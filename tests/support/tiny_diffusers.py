"""Tiny random models of diffusers, their outputs, and their files under the original names. It needs the peers."""

import re

import diffusers
import gguf
import torch

from support.gguf_file import Stored, write_gguf

# Each table turns diffusers' names into the original ones: its patterns are replaced in order.
WAN_NAMES = {
    r"condition_embedder.(time|text)_embedder.linear_1": r"\1_embedding.0",
    r"condition_embedder.(time|text)_embedder.linear_2": r"\1_embedding.2",
    r"condition_embedder.time_proj": "time_projection.1",
    r"^proj_out": "head.head",
    r"^scale_shift_table": "head.modulation",
    r"scale_shift_table": "modulation",
    r"attn1": "self_attn",
    r"attn2": "cross_attn",
    r"to_out.0": "o",
    r"to_([qkv])": r"\1",
    r"norm2": "norm3",
    r"net.(\d)(.proj)?": r"\1",
}
# For one level with one layer.
UNET_NAMES = {
    r"^time_embedding.linear_1": "time_embed.0",
    r"^time_embedding.linear_2": "time_embed.2",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"(resnets.\d).norm1": r"\1.in_layers.0",
    r"(resnets.\d).norm2": r"\1.out_layers.0",
    r"conv1": "in_layers.2",
    r"conv2": "out_layers.3",
    r"time_emb_proj": "emb_layers.1",
    r"conv_shortcut": "skip_connection",
    r"down_blocks.0.resnets.0": "input_blocks.1.0",
    r"down_blocks.0.attentions.0": "input_blocks.1.1",
    r"mid_block.resnets.0": "middle_block.0",
    r"mid_block.attentions.0": "middle_block.1",
    r"mid_block.resnets.1": "middle_block.2",
    r"up_blocks.0.resnets.(\d)": r"output_blocks.\1.0",
    r"up_blocks.0.attentions.(\d)": r"output_blocks.\1.1",
}
VAE_NAMES = {
    r"(down|up)_blocks.0.resnets": r"\1.0.block",
    r"mid_block.resnets.0": "mid.block_1",
    r"mid_block.resnets.1": "mid.block_2",
    r"mid_block.attentions.0": "mid.attn_1",
    r"group_norm": "norm",
    r"to_out.0": "proj_out",
    r"to_([qkv])": r"\1",
    r"conv_norm_out": "norm_out",
}
# For the double blocks, whose to_q, to_k and to_v are still to be joined.
FLUX_NAMES = {
    r"time_text_embed.timestep_embedder": "time_in",
    r"time_text_embed.text_embedder": "vector_in",
    r"linear_1": "in_layer",
    r"linear_2": "out_layer",
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^proj_out": "final_layer.linear",
    r"^norm_out.linear": "final_layer.adaLN_modulation.1",
    r"^transformer_blocks": "double_blocks",
    r"norm1.linear": "img_mod.lin",
    r"norm1_context.linear": "txt_mod.lin",
    r"\.attn.to_out.0": ".img_attn.proj",
    r"\.attn.to_add_out": ".txt_attn.proj",
    r"\.attn.to_([qkv])": r".img_attn.\1",
    r"\.attn.add_([qkv])_proj": r".txt_attn.\1",
    r"\.attn.norm_added_": ".txt_attn.norm_",
    r"\.attn.norm_": ".img_attn.norm_",
    r"norm_q.weight": "norm.query_norm.scale",
    r"norm_k.weight": "norm.key_norm.scale",
    r"ff.net.(\d)(.proj)?": r"img_mlp.\1",
    r"ff_context.net.(\d)(.proj)?": r"txt_mlp.\1",
}


def randomized(model):
    """No two vectors are equal, as the norms of a new model are. Matrices have values that Q8_0 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    for weight in model.state_dict().values():
        if weight.is_floating_point():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
        if _is_quantized(weight):
            weight.copy_(torch.from_numpy(gguf.dequantize(_blocks(weight), gguf.GGMLQuantizationType.Q8_0)))
    return model.eval()


def _is_quantized(weight):
    return weight.ndim == 2 and weight.shape[1] % 32 == 0


def _blocks(weight):
    return gguf.quantize(weight.numpy(), gguf.GGMLQuantizationType.Q8_0)


def wan(layers=1):
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "text_dim": 32, "freq_dim": 32, "ffn_dim": 64}
    sizes |= {"in_channels": 4, "out_channels": 4, "rope_max_seq_len": 8}
    model = diffusers.WanTransformer3DModel(num_layers=layers, **sizes)
    return randomized(model)


def flux(single_layers=1):
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    model = diffusers.FluxTransformer2DModel(
        in_channels=8, num_layers=1, num_single_layers=single_layers, axes_dims_rope=(4, 4, 8), **sizes
    )
    return randomized(model)


def unet():
    torch.manual_seed(0)
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    sizes = {"block_out_channels": (32,), "layers_per_block": 1, "cross_attention_dim": 32, "attention_head_dim": 2}
    return randomized(diffusers.UNet2DConditionModel(sample_size=8, norm_num_groups=4, **blocks, **sizes))


def vae():
    torch.manual_seed(0)
    return randomized(diffusers.AutoencoderKL(block_out_channels=(32,), norm_num_groups=4))


def output_of(model, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)

    def noise(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    if isinstance(model, diffusers.FluxTransformer2DModel):
        places = torch.arange(18.0).view(6, 3), torch.zeros(3, 3)
        return model(noise(1, 6, 8), noise(1, 3, 32), noise(1, 32), torch.tensor([0.5]), *places).sample
    if isinstance(model, diffusers.AutoencoderKL):
        return model(noise(1, 3, 8, 8)).sample
    latents = noise(1, 4, 2, 4, 4) if isinstance(model, diffusers.WanTransformer3DModel) else noise(1, 4, 8, 8)
    return model(latents, torch.tensor([500]), noise(1, 3, 32)).sample


def renamed(tensors, table):
    def original(name):
        for pattern, replacement in table.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {original(name): tensor.contiguous() for name, tensor in tensors.items()}


def save_gguf(path, tensors, architecture):
    """Matrices are in Q8_0, and all else in f32."""

    def stored(weight):
        return Stored(gguf.GGMLQuantizationType.Q8_0.value, tuple(weight.shape), _blocks(weight))

    arrays = {name: stored(weight) if _is_quantized(weight) else weight.numpy() for name, weight in tensors.items()}
    write_gguf(path, arrays, {"general.architecture": architecture})
    return path
