"""Each encoding's own library, dequantizing one tensor on one CPU thread. Needs the peer suite's Python."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from models import hf, more_hf, vendors
from models.hf import MODULE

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


def aqlm(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from aqlm.utils import _dequantize_weight, unpack_int_data

    bits = parts["codebooks"].shape[1].bit_length() - 1
    return lambda: _dequantize_weight(unpack_int_data(parts["codes"], bits), parts["codebooks"], parts["scales"])


def hqq(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from hqq.core.quantize import Quantizer

    meta = {name: int(parts[name]) for name in ("nbits", "axis", "group_size")}
    meta |= {"packing": bytes(parts["packing"].numpy()).decode(), "shape": parts["shape"].tolist()}
    meta |= {"scale": parts["scale"], "zero": parts["zero"], "view_as_float": False, "compute_dtype": torch.float16}
    return partial(Quantizer.dequantize, parts["W_q"], meta)


def bitnet(parts: Parts, _settings: dict[str, Any]) -> Decoder:
    from transformers.integrations.bitnet import unpack_weights

    return lambda: unpack_weights(parts["weight"], torch.bfloat16) * parts["weight_scale"]


def own_quantizers(rows: int, columns: int) -> Iterator[tuple[str, str, Decoder]]:
    """These decode only tensors of their own classes."""
    from optimum.quanto import AbsmaxOptimizer, MaxOptimizer, qtypes, quantize_weight
    from torchao import quantization as ao
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    weight = torch.randn(rows, columns, dtype=torch.bfloat16)
    for encoding, config in (("int8", ao.Int8WeightOnlyConfig(version=2)), ("fp8", ao.Float8WeightOnlyConfig())):
        linear = torch.nn.Linear(columns, rows, dtype=torch.bfloat16)
        ao.quantize_(linear, config)
        yield f"torchao-{encoding}", "torchao", linear.weight.dequantize
    yield "torchao-nvfp4", "torchao", partial(NVFP4Tensor.to_nvfp4(weight).dequantize, torch.bfloat16)
    for encoding, dtype in (("mxfp4", torch.float4_e2m1fn_x2), ("mxfp8", torch.float8_e4m3fn)):
        yield f"torchao-{encoding}", "torchao", partial(MXTensor.to_mx(weight, dtype).dequantize, torch.bfloat16)
    for encoding, name in (("int8", "qint8"), ("fp8", "qfloat8")):
        scale = AbsmaxOptimizer()(weight, qtypes[name], 0)
        yield f"quanto-{encoding}", "quanto", quantize_weight(weight, qtypes[name], 0, scale).dequantize
    for encoding in "int2", "int4":
        qtype = qtypes[f"q{encoding}"]
        scale, shift = MaxOptimizer()(weight, qtype, 0, 128)
        yield (
            f"quanto-{encoding}",
            "quanto",
            quantize_weight(weight, qtype, 0, scale, shift, 128, optimized=False).dequantize,
        )


# By "quant_method": the library's name, the module that it needs, and what prepares its decoder.
LIBRARIES = {
    "gptq": ("GPTQ's formula in torch", "torch", gptq_formula),
    "awq": ("AWQ's formula in torch", "torch", awq_formula),
    "compressed-tensors": ("compressed-tensors", "compressed_tensors", compressed_tensors),
    "bitsandbytes": ("bitsandbytes", "bitsandbytes", bitsandbytes),
    "fp8": ("transformers", "transformers", transformers_fp8),
    "mxfp4": ("transformers", "transformers", transformers_mxfp4),
    "aqlm": ("aqlm", "aqlm", aqlm),
    "hqq": ("hqq", "hqq", hqq),
    "bitnet": ("transformers", "transformers", bitnet),
}


def mlx_decoders(rng: np.random.Generator, rows: int, columns: int, only: str) -> Iterator[tuple[str, str, Decoder]]:
    """MLX computes on a thread of its own, so time it by the clock or by the whole process's CPU time."""
    import mlx.core as mx

    def decode(parts: list[mx.array], settings: dict[str, Any]) -> mx.array:
        values = mx.dequantize(*parts, **settings, stream=mx.cpu)
        mx.eval(values)
        return values

    weight = mx.array(rng.standard_normal((rows, columns), np.float32).astype(np.float16))
    modes: dict[str, dict[str, Any]] = {f"afq{bits}": {"bits": bits, "group_size": 64} for bits in (2, 3, 4, 5, 6, 8)}
    modes |= {mode: {"mode": mode} for mode in ("mxfp4", "mxfp8", "nvfp4")}
    for encoding, settings in modes.items():
        if not re.search(only, f"mlx-{encoding}"):
            continue
        parts = mx.quantize(weight, **settings, stream=mx.cpu)
        mx.eval(parts)
        yield f"mlx-{encoding}", "mlx", partial(decode, parts, settings)


def library_decoders(
    folder: Path, rng: np.random.Generator, rows: int, columns: int, only: str
) -> Iterator[tuple[str, str, Decoder]]:
    """Yields a label of all_builders(), the library's name, and a call that dequantizes a matrix of that size."""
    torch.set_num_threads(1)
    others = {label: make for label, make in more_hf.LAYERS.items() if label.startswith(("aqlm", "hqq", "bitnet"))}
    for label, make_layer in (hf.LAYERS | others).items():
        if not re.search(only, label):
            continue
        layer = make_layer(rows, columns, rng)
        library, module, prepare = LIBRARIES[layer.settings["quant_method"]]
        if not find_spec(module):
            continue
        stored = load_file(layer.write(folder / label) / "model.safetensors")
        parts = {name[len(MODULE) + 1 :]: part.clone() for name, part in stored.items()}
        if decoder := prepare(parts, layer.settings):
            yield label, library, decoder
    if find_spec("mlx"):
        yield from mlx_decoders(rng, rows, columns, only)
    if any(re.search(only, label) for label in vendors.LAYERS):
        yield from own_quantizers(rows, columns)
