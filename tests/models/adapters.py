"""Quantized models with an adapter in a subfolder."""

from functools import partial

import numpy as np

from models import Built
from models.hf import MODULE, bnb_4bit, gptq
from models.mlx import affine, write_mlx
from support.containers import write_json, write_safetensors

TOLERANCE = 5e-7


def write_peft(folder, tensors, **config):
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "lora_alpha": 8, "r": 4} | config)
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    return write_safetensors(folder / "adapter_model.safetensors", named).parent


def write_mlx_lora(folder, tensors, scale=2.0, **config):
    write_json(folder / "adapter_config.json", {"lora_parameters": {"scale": scale}} | config)
    return write_safetensors(folder / "adapters.safetensors", tensors).parent


def noise(rng, *shape):
    return rng.normal(0, 0.05, shape).astype(np.float32)


def product(b, a):
    return b.astype(np.float64) @ a


def with_lengths(matrix, lengths):
    return matrix * (lengths / np.linalg.norm(matrix, axis=1))[:, None]


def build_qlora(folder, rows, columns, rng):
    layer, a, b = bnb_4bit(rows, columns, rng, nested=256), noise(rng, 16, columns), noise(rng, rows, 16)
    adapter = write_peft(folder / "adapter", {f"{MODULE}.lora_A.weight": a, f"{MODULE}.lora_B.weight": b}, r=16)

    def expected():
        return np.float32(layer.expected() + product(b, a) / 2)

    return Built(layer.write(folder), layer.name, "nf4", expected, (f"adapter={adapter}",), TOLERANCE)


def build_dora(is_transposed, folder, rows, columns, rng):
    """Transposed, it is an embedding, whose lengths run down the stored columns."""
    layer = gptq(rows, columns, rng)
    rows = layer.parts[".scales"].shape[1]
    outputs, inputs = (columns, rows) if is_transposed else (rows, columns)
    a, b, lengths = noise(rng, 5, inputs), noise(rng, outputs, 5), 1 + noise(rng, outputs)
    names = ("embedding_A", "embedding_B") if is_transposed else ("A.weight", "B.weight")
    tensors = {
        f"{MODULE}.lora_{name}": t for name, t in zip((*names, "magnitude_vector"), (a, b, lengths), strict=True)
    }
    adapter, turned = (
        write_peft(folder / "adapter", tensors, use_dora=True, r=5),
        np.transpose if is_transposed else np.array,
    )

    def expected():
        return np.float32(turned(with_lengths(turned(layer.expected()) + product(b, a) * 8 / 5, lengths)))

    return Built(layer.write(folder), layer.name, layer.encoding, expected, (f"adapter={adapter}",), TOLERANCE)


def build_several(folder, rows, columns, rng):
    """Two LoRAs that become one product, and then a DoRA that goes part of the way."""
    layer, lengths, strengths = bnb_4bit(rows, columns, rng), 1 + noise(rng, rows), (0.8, -0.5, 0.25)
    pairs = [(noise(rng, rows, 4), noise(rng, 4, columns)) for _ in strengths]
    options = []
    for place, (b, a) in enumerate(pairs):
        tensors = {f"{MODULE}.lora_A.weight": a, f"{MODULE}.lora_B.weight": b}
        if place == 2:
            tensors[f"{MODULE}.lora_magnitude_vector"] = lengths
        adapter = write_peft(folder / f"adapter{place}", tensors, use_dora=place == 2)
        options.append(f"adapter={adapter}@{strengths[place]}")

    def expected():
        first, second, third = (2 * product(*pair) for pair in pairs)
        weight = layer.expected() + 0.8 * first - 0.5 * second
        return np.float32(weight + 0.25 * (with_lengths(weight + third, lengths) - weight))

    return Built(layer.write(folder), layer.name, "nf4", expected, tuple(options), TOLERANCE)


def build_experts(folder, rows, columns, rng):
    rows, path = -(-rows // 3), "model.layers.0.mlp.switch_mlp.up_proj"
    module, a, b = affine(rng, (3, rows, columns)), noise(rng, 3, 7, columns), noise(rng, 3, rows, 7)
    adapter = write_mlx_lora(folder / "adapter", {f"{path}.lora_a": a, f"{path}.lora_b": b})
    source = write_mlx(folder, module.named(path), module.settings, model_type="qwen3_moe")

    def expected():
        return np.float32(module.expected() + product(b, a) * 2)

    return Built(source, f"{path}.weight", "afq4", expected, (f"adapter={adapter}",), TOLERANCE)


def build_tied_head(folder, rows, columns, rng):
    """The model stores no head. It gets the embedding's trained tokens, and a LoRA with a factor in two blocks."""
    module, token = affine(rng, (rows, columns)), noise(rng, 1, columns)
    a, b = noise(rng, 6, columns // 2), noise(rng, rows, 6)
    tensors = {"lm_head.lora_A.weight": a, "lm_head.lora_B.weight": b}
    tensors["model.embed_tokens.token_adapter.trainable_tokens_delta"] = token
    blocks = {"nblocks": 2, "target_modules_bd_a": ["lm_head"]}
    adapter = write_peft(folder / "adapter", tensors, r=6, trainable_token_indices=[rows - 1], use_bdlora=blocks)
    source = write_mlx(folder, module.named("model.embed_tokens"), module.settings, model_type="llama")

    def expected():
        delta = np.hstack([product(b[:, :3], a[:3]), product(b[:, 3:], a[3:])])
        return np.float32(np.vstack([module.expected()[:-1], token]) + delta * 8 / 6)

    return Built(source, "lm_head.weight", "afq4", expected, (f"adapter={adapter}",), TOLERANCE)


BUILDERS = {
    "lora-nf4": build_qlora,
    "lora-dora-rows": partial(build_dora, False),
    "lora-dora-columns": partial(build_dora, True),
    "lora-several": build_several,
    "lora-experts": build_experts,
    "lora-tied-head": build_tied_head,
}
