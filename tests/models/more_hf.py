"""HQQ, AQLM, BitNet, Marlin, AWQ's GEMV layouts and sparse bitmasks: one layer of each."""

from functools import partial

import numpy as np

from models.hf import Layer, build, ceil_div, random_scales, random_words, round_up, unpacked_int8
from models.vendors import in_groups
from support.numbers import nibbles, random_bytes, stored_floats


def hqq(rows, columns, rng, bits=4, axis=1, group=64):
    rows, count = round_up(rows, 8), 10 if bits == 3 else 8 // bits
    groups = rows * columns // group
    lines, width = (groups, group) if axis else (group, groups)
    codes = (random_words if bits == 3 else random_bytes)(rng, ceil_div(lines, count), width)
    stored, scales = random_scales(rng, (groups, 1) if axis else (1, groups), "F16")
    stored_zeros, zeros = stored_floats(rng.uniform(0, 2**bits, scales.shape), "F16")
    packing = "3bit_32" if bits == 3 else f"{bits}bit_u8"
    parts = {".W_q": codes, ".scale": stored, ".zero": stored_zeros, ".shape": np.array([rows, columns])}
    parts |= {".axis": np.array(axis, np.int32), ".group_size": np.array(group, np.int32)}
    parts |= {".packing": np.frombuffer(packing.encode(), np.uint8), ".nbits": np.array(bits, np.int32)}

    def expected():
        slabs = [codes >> bits * slab & 2**bits - 1 for slab in reversed(range(count))]
        return ((np.concatenate(slabs)[:lines].astype(np.float32) - zeros) * scales).reshape(rows, columns)

    return Layer(parts, {"quant_method": "hqq"}, f"hqq{bits}", expected)


def aqlm(rows, columns, rng, codebooks=1, bits=16, block=(1, 8), dtype="F16"):
    lines, code_type = ceil_div(rows, block[0]), np.dtype(f"i{ceil_div(bits, 8)}")
    codes = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (lines, columns // block[1], codebooks), code_type)
    stored_entries, entries = stored_floats(rng.normal(size=(codebooks, 2**bits, *block)), dtype)
    stored, scales = random_scales(rng, (lines, 1, 1, 1), dtype)

    def expected():
        total = sum(entries[k][codes[..., k].astype(np.int32) & 2**bits - 1] for k in range(codebooks))
        return (total * scales).swapaxes(1, 2).reshape(-1, columns)

    parts = {".codes": codes, ".codebooks": stored_entries, ".scales": stored}
    return Layer(parts, {"quant_method": "aqlm", "num_codebooks": codebooks}, "aqlm", expected)


def bitnet(rows, columns, rng, linear_class="autobitlinear"):
    codes, (stored, scale) = random_bytes(rng, ceil_div(rows, 4), columns), random_scales(rng, 1, "BF16")
    apply = np.divide if linear_class == "bitlinear" else np.multiply
    return Layer(
        {".weight": codes, ".weight_scale": stored},
        {"quant_method": "bitnet", "linear_class": linear_class},
        "bitnet",
        lambda: apply(np.concatenate([codes >> shift & 3 for shift in (0, 2, 4, 6)]).astype(np.float32) - 1, scale),
    )


def marlin(rows, columns, rng, group=128, method="gptq"):
    rows, groups = round_up(rows, 64), columns // group if group > 0 else 1
    words, (stored, scales) = random_words(rng, columns // 16, 2 * rows), random_scales(rng, (groups, rows), "F16")

    def expected():
        r, c = np.arange(rows, dtype=np.int32)[:, None], np.arange(columns, dtype=np.int32)
        word = words[c // 16, r // 64 * 128 + r % 8 * 16 + r % 64 // 16 + c % 8 // 2 * 4]
        codes = word >> 8 * (r % 16 // 8) + (16 * (c % 2) + 4 * (c % 16 // 8)) & 15
        if groups > 1:
            place = r // 64 * 64 + r % 8 * 8 + r % 64 // 8
        else:
            place = r // 32 * 32 + r % 8 // 2 * 8 + r % 32 // 8 * 2 + r % 2
        return (codes - 8).astype(np.float32) * in_groups(scales.T[place.ravel()], columns)

    settings = {"quant_method": method, "bits": 4, "group_size": group}
    if method == "gptq":
        return Layer({".B": words, ".s": stored}, settings | {"checkpoint_format": "marlin"}, "marlin4", expected)
    return Layer({".qweight": words, ".scales": stored}, settings | {"version": "marlin"}, "marlin4", expected)


def gemv_fast_codes(words):
    """Of [R / 4, C] 16-bit words."""
    r, c = np.ogrid[: 4 * len(words), : words.shape[1]]
    return (words[r // 4, r % 4 * 16 + (c // 64 * 64 + c % 64 // 32 * 8 + c % 8)] >> np.int16(c % 32 // 8 * 4)) & 15


def gemv(rows, columns, rng, version="gemv", group=128):
    rows, groups = round_up(rows, 4), columns // group
    padded = round_up(groups, max(8, 1024 // group))
    scales, offsets = np.zeros((2, rows, padded), np.float16)
    scales[:, :groups], offsets[:, :groups] = rng.uniform(0.001, 0.02, (2, rows, groups))
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": version}

    def spread(values):
        return in_groups(values[:, :groups].astype(np.float32), columns)

    if version == "gemv":
        codes, zeros = random_words(rng, rows, columns // 8), random_words(rng, rows, padded // 8)
        parts = {".qweight": codes, ".scales": scales, ".qzeros": zeros}
        return Layer(parts, settings, "awq4_gemv", lambda: (nibbles(codes) - spread(nibbles(zeros))) * spread(scales))
    words = random_bytes(rng, rows // 4, 2 * columns).view(np.int16)
    parts = {".qweight": words, ".scales": scales.T, ".qzeros": offsets.T}
    return Layer(parts, settings, "awq4_gemv_fast", lambda: gemv_fast_codes(words) * spread(scales) + spread(offsets))


def sparse(rows, columns, rng, form="sparse-24-bitmask", quantized=False):
    halves = np.uint8([3, 5, 6, 9, 10, 12])
    mask = random_bytes(rng, rows, ceil_div(columns, 8))
    if form == "sparse-24-bitmask":
        mask = halves[mask % 6] | halves[mask // 6 % 6] << 4
    kept = np.unpackbits(mask, axis=1, count=columns, bitorder="little").view(bool)
    counts = kept.sum(1)
    values = random_bytes(rng, counts.sum()).view(np.int8).astype(np.int8 if quantized else np.float16)
    parts = {".shape": np.array([[rows], [columns]]), ".bitmask": mask}
    if form == "sparse-24-bitmask":
        parts[".compressed"] = values.reshape(rows, -1)
    else:
        parts |= {".shape": np.array([rows, columns]), ".compressed": values, ".row_offsets": counts.cumsum() - counts}
    settings, scales = {"quant_method": "compressed-tensors"}, np.float32(1)
    if quantized:
        dense = unpacked_int8(rows, columns, rng)
        settings, parts[".weight_scale"] = dense.settings, (scales := dense.parts[".weight_scale"])

    def expected():
        weight = np.zeros((rows, columns), np.float32)
        weight[kept] = values
        return weight * scales

    encoding = "sparse_int8" if quantized else "sparse_f16"
    return Layer(parts, settings | {"sparsity_config": {"format": form}}, encoding, expected)


LAYERS = {
    **{f"hqq{bits}": partial(hqq, bits=bits) for bits in (1, 2, 3, 4, 8)},
    "hqq4-axis0": partial(hqq, axis=0),
    "aqlm-1x16": aqlm,
    "aqlm-2x8": partial(aqlm, codebooks=2, bits=8),
    "bitnet": bitnet,
    "marlin4": marlin,
    "awq4_gemv": gemv,
    "awq4_gemv_fast": partial(gemv, version="gemv_fast"),
    "sparse-24": sparse,
    "sparse-24-int8": partial(sparse, quantized=True),
    "sparse-unstructured": partial(sparse, form="sparse-bitmask"),
}
BUILDERS = {label: partial(build, make_layer) for label, make_layer in LAYERS.items()}
