"""Each encoding's own library, dequantizing one tensor on one CPU thread. Needs the peer suite's Python."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from models.hf import LAYERS, MODULE

ROWS, COLUMNS = 2048, 4096

Parts = dict[str, torch.Tensor]
Decoder = Callable[[], Any]


def gptq_formula(parts: Parts, settings: dict[str, Any]) -> Decoder:
    """No GPTQ library is among the peers, so this is their formula in torch."""
    bits = settings["bits"]

    def unpack(words: torch.Tensor) -> torch.Tensor:
        if bits != 3:
            return (words[..., None] >> torch.arange(0, 32, bits, dtype=torch.int32) & 2**bits - 1).flatten(1)
        triples = words.contiguous().view(torch.uint8).unflatten(1, (-1, 3)).int()
        packed = triples[..., 0] | triples[..., 1] << 8 | triples[..., 2] << 16
        return (packed[..., None] >> torch.arange(0, 24, 3, dtype=torch.int32) & 7).flatten(1)

    def decode() -> torch.Tensor:
        groups, zeros = parts["g_idx"], unpack(parts["qzeros"]).to(torch.int16) + 1
        return (unpack(parts["qweight"].T).to(torch.int16).T - zeros[groups]) * parts["scales"][groups]

    return decode


def awq_formula(parts: Parts, settings: dict[str, Any]) -> Decoder:
    shifts, group = torch.tensor([0, 16, 4, 20, 8, 24, 12, 28], dtype=torch.int32), settings["group_size"]

    def unpack(words: torch.Tensor) -> torch.Tensor:
        return (words[..., None] >> shifts).to(torch.int8).flatten(1) & 15

    def decode() -> torch.Tensor:
        codes = unpack(parts["qweight"]).unflatten(0, (-1, group))
        return ((codes - unpack(parts["qzeros"])[:, None]) * parts["scales"][:, None]).flatten(0, 1)

    return decode


def compressed_tensors(parts: Parts, settings: dict[str, Any]) -> Decoder | None:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    group = settings["config_groups"]["group_0"]
    # Current releases have dropped activation order, and the packing in whole words.
    if group["weights"].get("actorder") or settings["version"] < "0.18":
        return None
    if "weight_global_scale" in parts:
        group["weights"]["strategy"] = "tensor_group"
    compressor, scheme = BaseCompressor.get_value_from_registry(settings["format"]), QuantizationScheme(**group)
    return lambda: compressor.decompress(parts, scheme)["weight"]


def bitsandbytes(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from bitsandbytes import functional

    if "SCB" in parts:
        return partial(functional.int8_vectorwise_dequant, parts["weight"], parts["SCB"])
    stored = {name.removeprefix("weight."): part for name, part in parts.items() if name != "weight"}
    state = functional.QuantState.from_dict(stored, torch.device("cpu"))
    return partial(functional.dequantize_4bit, parts["weight"], state)


def transformers_fp8(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    return lambda: Fp8Dequantize(None).convert(parts)["weight"]


def transformers_mxfp4(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    return partial(convert_moe_packed_tensors, parts["blocks"], parts["scales"])


# By "quant_method": the library's name, the module that it needs, and what prepares its decoder.
LIBRARIES = {
    "gptq": ("GPTQ's formula in torch", "torch", gptq_formula),
    "awq": ("AWQ's formula in torch", "torch", awq_formula),
    "compressed-tensors": ("compressed-tensors", "compressed_tensors", compressed_tensors),
    "bitsandbytes": ("bitsandbytes", "bitsandbytes", bitsandbytes),
    "fp8": ("transformers", "transformers", transformers_fp8),
    "mxfp4": ("transformers", "transformers", transformers_mxfp4),
}


def mlx_decoders(rng: np.random.Generator) -> Iterator[tuple[str, str, Decoder]]:
    """MLX computes on a thread of its own, so time it by the clock or by the whole process's CPU time."""
    import mlx.core as mx

    def decode(parts: list[mx.array], settings: dict[str, Any]) -> mx.array:
        values = mx.dequantize(*parts, **settings, stream=mx.cpu)
        mx.eval(values)
        return values

    weight = mx.array(rng.standard_normal((ROWS, COLUMNS), np.float32).astype(np.float16))
    modes: dict[str, dict[str, Any]] = {f"afq{bits}": {"bits": bits, "group_size": 64} for bits in (2, 3, 4, 5, 6, 8)}
    modes |= {mode: {"mode": mode} for mode in ("mxfp4", "mxfp8", "nvfp4")}
    for encoding, settings in modes.items():
        parts = mx.quantize(weight, **settings, stream=mx.cpu)
        mx.eval(parts)
        yield f"mlx-{encoding}", "mlx", partial(decode, parts, settings)


def library_decoders(folder: Path, rng: np.random.Generator) -> Iterator[tuple[str, str, Decoder]]:
    """Yields a label of all_builders(), the library's name, and a call that dequantizes ROWS x COLUMNS weights."""
    torch.set_num_threads(1)
    for label, make_layer in LAYERS.items():
        layer = make_layer(ROWS, COLUMNS, rng)
        library, module, prepare = LIBRARIES[layer.settings["quant_method"]]
        if not find_spec(module):
            continue
        stored = load_file(layer.write(folder / label) / "model.safetensors")
        parts = {name[len(MODULE) + 1 :]: part.clone() for name, part in stored.items()}
        if decoder := prepare(parts, layer.settings):
            yield label, library, decoder
    if find_spec("mlx"):
        yield from mlx_decoders(rng)
