"""Trellis packs with a stated layout: decoding, validation, and finding packs."""

import errno
import itertools

import numpy as np
import pytest

from models.trellis import Layout, Pack, write_pack
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint, write_json, write_model
from support.library import assert_refused, opened, refusal
from support.messages import assert_says
from support.mounting import mounted
from support.numbers import from_bf16, to_bf16
from support.symmetric import MAPPINGS, editing, random_quantized, verdicts

STATED = f"layout={Layout()}"
DENSE = {"w": np.ones((2, 3), np.float32)}


def random_weight(rng, shape, bits=8, group=64, tile=16):
    return random_quantized(rng, shape, bits, group, tile, np.float16)


def values_of(weights):
    return {name: weight.values() for name, weight in weights.items()}


def write_small_pack(folder, rng):
    """Returns its values."""
    pack, weight, bias = Pack(), random_weight(rng, (20, 70)), rng.normal(size=20).astype(np.float16)
    pack.add("fc.weight", weight, Layout())
    pack.add_raw("fc.bias", bias, "f16")
    pack.write(folder)
    return {"fc.weight": weight.values(), "fc.bias": bias}


@pytest.fixture
def expected(tmp_path, rng):
    return write_small_pack(tmp_path, rng)


DATA_ORDERS = ["rows"] + [f"{kind}-{run}" for kind in ("tile", "group") for run in (1, 2, 4, 8, 16, 32, 64)]


@pytest.mark.parametrize("data", DATA_ORDERS)
def test_every_order(data, tmp_path, rng):
    for scales, mapping in zip(("rows", "tile", "group"), np.roll(MAPPINGS, DATA_ORDERS.index(data)), strict=True):
        layouts = [Layout(8, mapping, data, scales), Layout(4, mapping, data, scales, rng.choice(["low", "high"]))]
        pack, weights = Pack(), {}
        for layout, shape in itertools.product(layouts, [(7, 5), (21, 10, 3, 3, 3), (530, 136)]):
            name = f"{layout.bits}.{shape[0]}"
            weights[name] = random_weight(rng, shape, layout.bits)
            pack.add(name, weights[name], layout)
        with mounted(pack.write(tmp_path), *(f"layout={layout}" for layout in layouts)) as mount:
            assert_tensors(mount, values_of(weights))
            assert verdicts(mount) == {str(layout): "stated" for layout in layouts}
            assert mount.warning_codes == []


@pytest.mark.parametrize(
    ("shape", "group", "tile", "layout"),
    [
        ((6000, 14), 5, 3, Layout(4, "half", "tile-5", "group", "high")),  # tiles that begin inside a byte
        ((6000, 14), 5, 3, Layout(4, "twos", "group-1", "tile")),
        ((6000, 14), 5, 1, Layout(4, "qmax", "rows", "rows")),
        ((9, 11000), 5000, 4, Layout(8, "half", "tile-8", "tile")),  # groups longer than a chunk
        ((40, 9000), 96, 32, Layout(8, "qmax", "tile-96", "rows")),
        ((9000, 40), 1, 8, Layout(8, "twos", "group-1", "group")),  # scales too far apart to read together
    ],
    ids=str,
)
def test_odd_geometry(shape, group, tile, layout, tmp_path, rng):
    weights = {"w": random_weight(rng, shape, layout.bits, group, tile)}
    with mounted(write_pack(tmp_path, weights, layout), f"layout={layout}", "cache_size=512K") as mount:
        assert_tensors(mount, values_of(weights))


def test_raw_dtypes_and_tiny_scales(tmp_path, rng):
    pack, values, weight = Pack(), rng.normal(size=(3, 5)), random_weight(rng, (16, 128))
    weight.scales[:3, 0] = 0, 2.0**-24, -0.0
    weight.q[4] = 0
    raw = {"f16": values.astype(np.float16), "f32": values.astype(np.float32), "bf16": to_bf16(values)}
    for dtype, array in raw.items():
        pack.add_raw(dtype, array, dtype)
    pack.add("w", weight, Layout())
    with opened(pack.write(tmp_path), STATED) as model:
        assert_tensors(model, raw | {"bf16": from_bf16(raw["bf16"]), "w": weight.values()})
        assert (model.manifest["format"], model.manifest["metadata"]) == ("trellis", {"stage": "imageEncoder"})
        assert_identical(read_checkpoint(model.checkpoint())["w"], weight.values())


def test_a_row_reads_little_of_its_tensor(tmp_path, rng):
    weight = random_weight(rng, (4096, 1024))
    with mounted(write_pack(tmp_path, {"w": weight}, Layout()), STATED) as mount:
        with open(mount / "fp32/w", "rb", buffering=0) as file:
            file.seek(2000 * 4096)
            assert_identical(np.frombuffer(file.read(4096), np.float32), weight.values()[2000])
        assert mount.stats["source_bytes_read"] < weight.q.size / 8


@pytest.mark.parametrize(
    ("layout", "code", "scale", "words"),
    [
        (Layout(), -128, 1, "code 128"),
        (Layout(8, "half", "rows"), -128, 1, "code 0"),
        (Layout(4, "qmax"), 8, 1, "code 15"),
        (Layout(), 0, -1, "scale of -1"),
        (Layout(), 0, np.inf, "scale of inf"),
        (Layout(), 0, np.nan, "nan"),
    ],
)
def test_bad_data_is_a_read_error(layout, code, scale, words, tmp_path, rng):
    weights = {name: random_weight(rng, (40, 200), layout.bits) for name in ("good", "bad")}
    weights["bad"].q[39, 199], weights["bad"].scales[17, 2] = code, scale
    with mounted(write_pack(tmp_path, weights, layout), f"layout={layout}") as mount:
        with pytest.raises(OSError) as failure:
            mount.tensor("bad")
        assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, "tensor bad", words)
        assert_identical(mount.tensor("good"), weights["good"].values())


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("schema", "other", '"schema" is "other"'),
        ("version", 2, '"version" is 2; expected 1'),
        ("shards", [], "no shards"),
        ("shards/0/file", "../stage-000.bin", "plain file name"),
        ("shards/0/file", "..", "plain file name"),
        ("shards/0/file", "absent.bin", "missing"),
        ("shards/1/bytes", 44, "is truncated: it has 43 bytes; expected 44"),
        ("shards/1/bytes", 42, "has 43 bytes; expected 42"),
        ("shards/0", {"file": "stage-001.bin", "bytes": 43}, "listed twice"),
        ("tensors/fc.bias/dtype", "f64", '"dtype" is "f64"'),
        ("tensors/fc.bias/shape", [21], '"bytes" is 40; expected 42'),
        ("tensors/fc.bias/shape", [2**40, 2**40], "overflows"),
        ("tensors/fc.bias/transposed", True, '"transposed" is unknown'),
        ("tensors/fc.bias/data/shard", 2, '"shard" is 2'),
        ("tensors/fc.bias/data/shard", 0, "overlap"),
        ("tensors/fc.bias/data/offset", 4, "ends at byte 44"),
        ("tensors/fc.bias/data/offset", -1, '"offset" is -1'),
        ("tensors/fc.bias/data/stride", 4, '"stride" is unknown'),
        ("tensors/fc.weight/encoding", "affine", 'tensor fc.weight: "encoding" is "affine"'),
        ("tensors/fc.weight/zero_points", {}, '"zero_points" is unknown'),
        ("tensors/fc.weight/bits", 2, '"bits" is 2; expected 8 or 4'),
        ("tensors/fc.weight/shape", [1400], "two or more positive"),
        ("tensors/fc.weight/shape", [20, 0], "two or more positive"),
        ("tensors/fc.weight/shape", [2**40, 2**40], "past the limit"),
        ("tensors/fc.weight/rows", 21, '"rows" is 21; expected 20'),
        ("tensors/fc.weight/columns", 71, '"columns" is 71; expected 70'),
        ("tensors/fc.weight/group_size", 0, '"group_size" is 0'),
        ("tensors/fc.weight/output_tile", 0, '"output_tile" is 0'),
        ("tensors/fc.weight/padded_rows", 16, '"padded_rows" is 16'),
        ("tensors/fc.weight/padded_rows", 24, 'a multiple of "output_tile"'),
        ("tensors/fc.weight/padded_rows", 2**44, "past the limit"),
        ("tensors/fc.weight/padded_columns", 64, '"padded_columns" is 64'),
        ("tensors/fc.weight/padded_columns", 96, 'a multiple of "group_size"'),
        ("tensors/fc.weight/data/bytes", 4095, 'data: "bytes" is 4095; expected 4096'),
        ("tensors/fc.weight/scales/bytes", 256, 'scales: "bytes" is 256; expected 128'),
    ],
)
def test_bad_manifest(path, value, words, tmp_path, expected):
    with editing(tmp_path / "manifest.json", path) as (parent, key):
        parent[key] = value
    assert_refused(tmp_path, words, options=[STATED])


def test_half_a_byte_of_codes(tmp_path, rng):
    write_pack(tmp_path, {"w": random_weight(rng, (3, 5), 4, 5, 3)}, Layout(4, data="rows"))
    assert_refused(tmp_path, "15 codes", "not whole bytes")


@pytest.mark.parametrize("first_shard", ["stage-000.bin", "renamed.bin"])
@pytest.mark.parametrize(("old", "new"), [('"fc.bias"', '"fc.weight"'), ('"version": 1,', '"version": 1')])
def test_broken_json_gives_its_place(old, new, first_shard, tmp_path, expected):
    (tmp_path / "stage-000.bin").rename(tmp_path / first_shard)
    write_model(tmp_path, DENSE)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    assert_refused(tmp_path, "manifest.json", "line", "column")


def test_verify(tmp_path, expected):
    with opened(tmp_path, STATED, "verify") as model:
        assert model.warning_codes == []
    (tmp_path / "stage-001.bin").write_bytes(bytes(43))
    assert_refused(tmp_path, "stage-001.bin", "SHA-256", options=[STATED, "verify"])


def test_a_shard_cannot_be_a_link_to_any_file(tmp_path, rng):
    write_small_pack(tmp_path / "pack", rng)
    (tmp_path / "pack/stage-001.bin").rename(tmp_path / "private")
    (tmp_path / "pack/stage-001.bin").symlink_to(tmp_path / "private")
    assert_refused(tmp_path / "pack", "outside", options=[STATED])


MALFORMED = "8 8:twos 8:twos:tile:tile 8:twos:tile-0:tile 8:twos:rows-4:rows 8:twos:tile-4 8:twos:tile-4:tile:high"
MALFORMED += " 8:twos:rows:rowsx 4:twos:rows:rows 2:twos:rows:rows:low 4:qmax:low 8:ones:rows:rows 16:twos:rows:rows"


@pytest.mark.parametrize("text", MALFORMED.split())
def test_malformed_layout(text, tmp_path, expected):
    assert_refused(tmp_path, f"layout={text} is malformed", "BITS:MAPPING:DATA:SCALES", options=[f"layout={text}"])


def test_impossible_layout(tmp_path, expected):
    assert_refused(tmp_path, "must divide the group size", options=["layout=8:twos:tile-48:tile"])
    assert_refused(tmp_path, "contradicts", options=[STATED, "layout=8:twos:rows:rows"])


@pytest.mark.parametrize("file", ["manifest.json", "stage-001.bin", "encoder.json"])
def test_a_file_as_the_source(file, tmp_path, expected):
    if file.endswith(".json"):
        (tmp_path / "manifest.json").rename(tmp_path / file)
    with opened(tmp_path / file, STATED) as model:
        assert_tensors(model, expected)


@pytest.mark.parametrize("file", ["", "catalog.json"])
def test_nested_packs_are_components(file, tmp_path, rng):
    expected = {}
    for folder in ("encoder", "shared/meshDecoder", "shared/more/flow"):
        expected |= {f"{folder}/{name}": want for name, want in write_small_pack(tmp_path / folder, rng).items()}
    write_json(tmp_path / "catalog.json", {"schema": "trellis-webgpu-pack-catalog"})
    write_json(tmp_path / "demo/manifest.json", {"name": "a web app"})
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "shared/up").symlink_to("..")
    with opened(tmp_path / file, STATED, "verify") as model:
        assert_tensors(model, expected)
        assert model.warning_codes == []


def test_a_broken_pack_is_not_left_out(tmp_path, rng):
    for folder in "ab":
        write_small_pack(tmp_path / folder, rng)
    (tmp_path / "b/manifest.json").write_text("{")
    assert_refused(tmp_path, "b/manifest.json", "line 1", options=[STATED])


@pytest.mark.parametrize("manifest", ['{"shards": [], "tensors": {}}', "{broken", '["trellis-webgpu-pack"]'])
def test_other_models_are_not_claimed(manifest, tmp_path, rng):
    write_small_pack(write_model(tmp_path, DENSE) / "webgpu", rng)
    (tmp_path / "manifest.json").write_text(manifest)
    with opened(tmp_path) as model:
        assert_tensors(model, DENSE)


def test_the_search_for_packs_is_bounded(tmp_path, rng):
    (tmp_path / "b").mkdir()
    for index in range(20001):
        (tmp_path / f"b/{index}").touch()
    assert "no model found" in refusal(tmp_path)
    write_small_pack(tmp_path / "a", rng)
    assert_refused(tmp_path, "past the limit of 20000 entries", options=[STATED])
