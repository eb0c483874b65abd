"""Seeds in the form that bundle.h describes, grouped by the parser that they exercise."""

import shutil
import subprocess
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from models import all_builders
from support.containers import read_header, write_json
from support.mounting import REPOSITORY
from support.onnx_file import external, graph, node, tensor, write_onnx
from support.seekable import Seekable
from support.tiny_gguf import write_llama
from support.torch_file import write_torch

KEPT_BYTES = 520  # of a tensor; enough for scalars, small JSON and a permutation of 256
KEPT_FILE_BYTES = 6000
CASE_ANSWERS = ("case.json", "expected.safetensors", "checkpoint.safetensors", "logits.json")

# The first prefix that a builder's label has.
TARGETS = {
    "gguf": "gguf", "ik": "gguf", "dense": "safetensors", "uqff-legacy": "uqff-legacy", "lora": "adapters",
    **{name: name for name in ("uqff", "vptq", "svdquant", "cellpose", "trellis", "mlx", "modelopt", "torchao")},
    **{name: name for name in ("quanto", "quark", "comfyui", "nunchaku", "onnx", "sdnq")},
    **dict.fromkeys(["hqq", "aqlm", "bitnet", "marlin", "awq4_gemv", "sparse", "fbgemm"], "more-hf"),
    "gptq": "gptq-awq", "awq": "gptq-awq", "exl": "exllama", "pytorch": "pickle", "": "hf-quantized",
}  # fmt: skip

JSON_SEEDS = [
    b'{"a": NaN, "b": [-Infinity, Infinity, 1e-05, 0.1], "c": 1000000000000000019884624838656, "d": null}',
    '\ufeff{"\\u0000": "\\udc80\\ud83d\\ude00\\ufdd0\ufdd0#1", "\x7f\x9b": "\\\\u0000\\""}\r\n'.encode(),
]
NUMBERS = [-1, 0, 1, 3, 255, 65536, 65537, 2**31, 2**32, 2**32 + 1, 2**44, 2**63 - 1, 2**64 - 1]
WORDS = [str(number).encode() for number in NUMBERS] + [(number % 2**64).to_bytes(8, "little") for number in NUMBERS]
WORDS += b"null true false [] {} NaN \\u0000 \\ud800 F16 BF16 F32 U8 I8 I16 U32 I32 I64 F8_E4M3 F8_E8M0".split()


def record(heading, data=b""):
    return b"\n@@" + heading.encode() + b"\n" + data


def safetensors_records(name, path):
    header, start = read_header(path)
    data = path.read_bytes()[start:]
    yield record(f"S {name}")
    for key, text in (header.pop("__metadata__", None) or {}).items():
        yield record(f"K {key}", text.encode())
    for key, entry in header.items():
        content, is_blob = data[slice(*entry["data_offsets"])], key.isdigit()
        dims = ["*"] if is_blob else map(str, entry["shape"])
        kept = content if is_blob or len(content) <= KEPT_BYTES else content[:32]
        yield record(" ".join(["T", key, entry["dtype"], *dims]), kept)


def zip_records(name, path):
    yield record(f"Z {name}")
    with zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            data = archive.read(entry)
            yield record(f"E {entry} {len(data)}", data[:32]) if "/data/" in entry else record(f"E {entry}", data)


def option_record(option, folder):
    name, _, value = option.partition("=")
    is_path = name in ("adapter", "mmproj")
    return record(f"{name[0].upper()} {Path(value).relative_to(folder)}" if is_path else f"O {option}")


def bundle(source, options=(), raw=False, folder=None):
    folder = folder or (source if source.is_dir() else source.parent)
    records = [option_record(option, folder) for option in options]
    records += [record(f"P {source.relative_to(folder)}")] * (source != folder)
    for path in sorted(filter(lambda path: path.is_file(), folder.rglob("*"))):
        name, data = str(path.relative_to(folder)), path.read_bytes()
        if name in CASE_ANSWERS:
            continue
        if path.suffix in (".safetensors", ".uqff") and not raw:
            records += safetensors_records(name, path)
        elif data.startswith(b"PK") and not raw:
            records += zip_records(name, path)
        elif path.suffix == ".json":
            records.append(record(f"F {name}", b" ".join(data.split())))
        elif len(data) > KEPT_FILE_BYTES and path.suffix != ".zst":
            records.append(record(f"F {name} {len(data)}", data[:KEPT_FILE_BYTES]))
        else:
            records.append(record(f"F {name}", data))
    return b"".join(records)


def container_seeds(scratch, dense):
    """Forms of one small dense model."""
    yield "safetensors", bundle(dense, raw=True)
    data = (dense / "model.safetensors").read_bytes()

    indexed = shutil.copytree(dense, scratch / "indexed")
    weight_map = dict.fromkeys(read_header(dense / "model.safetensors")[0], "model.safetensors")
    write_json(indexed / "model.safetensors.index.json", {"weight_map": weight_map})
    yield "safetensors", bundle(indexed)

    pipeline = shutil.copytree(dense, scratch / "pipeline" / "unet").parent
    write_json(pipeline / "model_index.json", {"unet": ["a", "b"], "scheduler": ["a", "c"], "vae": [None, None]})
    write_json(pipeline / "scheduler" / "scheduler_config.json", {})
    yield "safetensors", bundle(pipeline)

    streamed = subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout
    for compressed in (streamed, Seekable(data, cuts=[50, 300, 900]), Seekable(data, cuts=[700], checksums=False)):
        yield "zstd", record("F model.safetensors.zst", bytes(compressed))


def write_small_graph(folder):
    """Typed and external data, and a subgraph."""
    codes = np.arange(12, dtype=np.uint8).reshape(3, 4)
    tensors = [tensor("q", codes, data=[(5, codes.tobytes())]), tensor("z", codes[0], data=external("data", offset=1))]
    tensors.append(tensor("s", np.ones(4, np.float32), data=[(4, bytes(16))]))
    inner = graph([node("DequantizeLinear", ["q", "s", "z"]), node("GatherBlockQuantized", ["t", "i", "s"])], [])
    path = write_onnx(folder / "a.onnx", [node("If", ["c"], then_branch=inner)], [*tensors, tensor("t", codes.T)])
    (folder / "data").write_bytes(bytes(9))
    return path


def make_seeds(scratch, rng):
    for label, build in all_builders().items():
        (scratch / label).mkdir()
        built = build(scratch / label, 3, 256, rng)
        target = next(target for prefix, target in TARGETS.items() if label.startswith(prefix))
        yield target, bundle(built.source, built.options)
        if target == "pickle":
            yield "zip", bundle(built.source, raw=True)
        if any(option.startswith("layout=") for option in built.options):
            yield target, bundle(built.source)
    yield from container_seeds(scratch, scratch / "dense-f16")
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 10):
        yield "zip", bundle(write_torch(scratch / "zip64" / "a.pt", {"a": np.ones(20, np.float32)}), raw=True)
    yield "onnx", bundle(write_small_graph(scratch / "small-graph"))

    llama = scratch / "llama" / "tiny.gguf"
    subprocess.run([REPOSITORY / "scripts" / "make_demo_model.py", llama, "--width=64", "--layers=1"], check=True)
    yield "gguf", bundle(llama)
    for model in "llama", "gemma4", "t5", "bert":
        keys = {"model": model, "scores": np.float32([1, 2, 3, 4, 5]), "unknown_token_id": 0, "mask_token_id": 1}
        write_llama(scratch / f"vocabulary-{model}", vocabulary=keys | {"precompiled_charsmap": np.uint8([1, 2])})
        yield "gguf-checkpoint", bundle(scratch / f"vocabulary-{model}")
