"""The files of the recipe that merges two LoRAs into a GGUF of Wan, at a tiny size."""

from pathlib import Path

import diffusers
import torch
from diffusers import WanPipeline
from safetensors.torch import save_file

from support import tiny_diffusers as tiny

RANK, ALPHA = 4, 2


def random_factors(model, module):
    rows, columns = model.get_submodule(module).weight.shape
    return 0.2 * torch.randn(rows, RANK), 0.2 * torch.randn(RANK, columns)


def write_wan_recipe_files():
    """Puts them in the working directory, and gives the transformer with both LoRAs merged by torch."""
    model = tiny.wan().requires_grad_(False)
    tiny.save_gguf(Path("wan-Q8_0.gguf"), tiny.renamed(model.state_dict(), tiny.WAN_NAMES), "wan")
    statistics = {"latents_mean": [0.0] * 4, "latents_std": [1.0] * 4}
    vae = diffusers.AutoencoderKLWan(base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **statistics)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipeline = WanPipeline(tokenizer=None, text_encoder=None, transformer=model, vae=vae, scheduler=scheduler)
    pipeline.save_pretrained("repository")

    style, motion = {}, {}
    for module, original in ("blocks.0.attn1.to_q", "blocks.0.self_attn.q"), ("blocks.0.ffn.net.2", "blocks.0.ffn.2"):
        up, down = random_factors(model, module)
        parts = {"lora_up.weight": up, "lora_down.weight": down, "alpha": torch.tensor(ALPHA)}
        style |= {f"diffusion_model.{original}.{part}": value for part, value in parts.items()}
        model.get_submodule(module).weight += ALPHA / RANK * up @ down
    for module in "blocks.0.attn1.to_q", "blocks.0.attn2.to_out.0":
        up, down = random_factors(model, module)
        motion |= {f"transformer.{module}.lora_B.weight": up, f"transformer.{module}.lora_A.weight": down}
        model.get_submodule(module).weight += 0.8 * up @ down
    save_file(style, "style.safetensors")
    save_file(motion, "motion.safetensors")
    return model
