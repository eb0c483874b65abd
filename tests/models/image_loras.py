"""Image models in GGUF, with LoRAs in each method and in either set of names."""

import math
from functools import partial

import numpy as np

from models import Built
from models.adapters import noise
from support.containers import write_safetensors
from support.gguf_file import random_tensor, write_gguf

TOLERANCE = 1e-6
FLUX = {"general.architecture": "flux"}


def wide(array):
    return array.astype(np.float64)


def tucker(core, left, right):
    return np.einsum("pr,pq...,qi->ri...", wide(left), core, right)


# Each of these gives the tensors of a module by their suffixes, and a function for the change when alpha is the rank.


def lora(rng, shape, rank=4):
    up, down = noise(rng, shape[0], rank, *[1] * len(shape[2:])), noise(rng, rank, *shape[1:])
    tensors = {".lora_up.weight": up, ".lora_down.weight": down}
    return tensors, lambda: (wide(up).reshape(-1, rank) @ down.reshape(rank, -1)).reshape(shape)


def lora_with_mid(rng, shape, rank=4):
    up, mid, down = noise(rng, shape[0], rank), 9 * noise(rng, rank, rank, *shape[2:]), noise(rng, rank, shape[1])
    tensors = {".lora_up.weight": up[..., None, None], ".lora_mid.weight": mid}
    return tensors | {".lora_down.weight": down[..., None, None]}, lambda: tucker(mid, up.T, down)


def loha(rng, shape, rank=4):
    sizes = {"a": (shape[0], rank), "b": (rank, math.prod(shape[1:]))}
    tensors = {f".hada_w{n}_{side}": 6 * noise(rng, *size) for n in "12" for side, size in sizes.items()}
    a1, b1, a2, b2 = tensors.values()
    return tensors, lambda: ((wide(a1) @ b1) * (wide(a2) @ b2)).reshape(shape)


def loha_with_cores(rng, shape, rank=4):
    sizes = {"t{}": (rank, rank, *shape[2:]), "w{}_a": (rank, shape[0]), "w{}_b": (rank, shape[1])}
    tensors = {f".hada_{name.format(n)}": 8 * noise(rng, *size) for n in "12" for name, size in sizes.items()}
    parts = list(tensors.values())
    return tensors, lambda: tucker(*parts[:3]) * tucker(*parts[3:])


def lokr(rng, shape, rank=4, outer="whole", block="product"):
    down, across = math.gcd(shape[0], 6), math.gcd(shape[1], 4)
    rows, inputs, kernel = shape[0] // down, shape[1] // across, shape[2:]
    if outer == "whole":
        w1 = 9 * noise(rng, down, across)
        tensors = {".lokr_w1": w1}
    else:
        tensors = {".lokr_w1_a": 9 * noise(rng, down, rank), ".lokr_w1_b": 9 * noise(rng, rank, across)}
        w1 = wide(tensors[".lokr_w1_a"]) @ tensors[".lokr_w1_b"]
    if block == "whole":
        tensors[".lokr_w2"] = w2 = noise(rng, rows, inputs, *kernel)
    elif block == "product":
        a, b = noise(rng, rows, rank), noise(rng, rank, inputs * math.prod(kernel))
        tensors, w2 = tensors | {".lokr_w2_a": a, ".lokr_w2_b": b}, wide(a) @ b
    else:
        core, a, b = 9 * noise(rng, rank, rank, *kernel), noise(rng, rank, rows), noise(rng, rank, inputs)
        tensors, w2 = tensors | {".lokr_t2": core, ".lokr_w2_a": a, ".lokr_w2_b": b}, tucker(core, a, b)
    return tensors, lambda: np.kron(wide(w1), w2.reshape(rows, -1)).reshape(shape)


def with_dora(weight, change, lengths, strength):
    """The norm is over each axis on which `lengths` has one value."""
    whole = weight + change
    axes = tuple(axis for axis in range(whole.ndim) if lengths.shape[axis] == 1)
    norms = np.sqrt(np.square(whole).sum(axes, keepdims=True))
    return weight + strength * (whole * lengths / (norms + 2**-23) - weight)


def write_lora(path, modules, metadata=None):
    """`modules` has the tensors of each by their suffixes."""
    tensors = {name + suffix: tensor for name, parts in modules.items() for suffix, tensor in parts.items()}
    return write_safetensors(path, tensors, metadata)


def build_method(method, has_dora, folder, rows, columns, rng):
    """With DoRA it is a convolution, with a length for each input."""
    shape = (rows, columns // 4, 2, 2) if has_dora else (rows, columns)
    weight, (tensors, change) = noise(rng, *shape).astype(np.float16), method(rng, shape)
    if has_dora:
        tensors[".dora_scale"] = 1 + noise(rng, 1, shape[1], 1, 1)
    adapter = write_lora(folder / "lora.safetensors", {"lora_unet_conv_in": tensors})
    source = write_gguf(folder / "model.gguf", {"input_blocks.0.0.weight": weight}, {"general.architecture": "sd1"})

    def expected():
        if has_dora:
            return np.float32(with_dora(wide(weight), change(), tensors[".dora_scale"], 0.5))
        return np.float32(weight + 0.5 * change())

    return Built(source, "input_blocks.0.0.weight", "f16", expected, (f"adapter={adapter}@0.5",), TOLERANCE)


def build_two_on_q4_k(folder, rows, columns, rng):
    """Two LoRAs of rank 32, one in each set of names."""
    name, (stored, values) = "double_blocks.0.img_mlp.0.weight", random_tensor("q4_k", (rows, columns), rng)
    (first, one), (second, two) = (lora(rng, (rows, columns), 32) for _ in range(2))
    kohya = write_lora(folder / "kohya.safetensors", {"lora_unet_double_blocks_0_img_mlp_0": first})
    other = write_lora(folder / "diffusers.safetensors", {"transformer.transformer_blocks.0.ff.net.0.proj": second})
    source, options = (
        write_gguf(folder / "model.gguf", {name: stored}, FLUX),
        (f"adapter={kohya}@0.8", f"adapter={other}"),
    )
    return Built(source, name, "q4_k", lambda: np.float32(values() + 0.8 * one() + two()), options, TOLERANCE)


def build_fused(folder, rows, columns, rng):
    """Of the four parts of a fused layer, the second has no change. Queries are square, so it has a width of 256."""
    width = 256
    rest = max(rows * columns // width - 3 * width, 5)
    name, (stored, values) = "single_blocks.0.linear1.weight", random_tensor("q8_0", (3 * width + rest, width), rng)
    parts = {"attn.to_q": lora(rng, (width, width)), "attn.to_v": lokr(rng, (width, width))}
    parts["proj_mlp"] = lora(rng, (rest, width), 3)
    modules = {f"transformer.single_transformer_blocks.0.{part}": tensors for part, (tensors, _) in parts.items()}
    adapter = write_lora(folder / "lora.safetensors", modules)

    def expected():
        query, value, mlp = (change() for _, change in parts.values())
        return np.float32(values() + np.vstack([query, 0 * query, value, mlp]))

    source = write_gguf(folder / "model.gguf", {name: stored}, FLUX)
    return Built(source, name, "q8_0", expected, (f"adapter={adapter}",), TOLERANCE)


BUILDERS = {
    "lora-image-two": build_two_on_q4_k,
    "lora-image-fused": build_fused,
    "lora-image-loha": partial(build_method, loha, False),
    "lora-image-lokr": partial(build_method, lokr, False),
    "lora-image-tucker-dora": partial(build_method, lora_with_mid, True),
}
