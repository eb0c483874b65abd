"""The GGUF container: headers, splits and variants."""

import json
import struct

import numpy as np
import pytest

from models.gguf import random_wide_q2_0
from support.checks import assert_tensors
from support.containers import write_model
from support.gguf_file import ARRAY, STRING, Raw, Stored, pack_string, random_tensor, write_gguf, write_split
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted
from support.numbers import E4M3, random_bytes

ONES = np.ones(8, np.float32)
W = {"w": ONES}
NESTED = Raw(ARRAY, struct.pack("<IQ", ARRAY, 1) * 100 + struct.pack("<IQ", 0, 0))
NVFP4 = Stored(40, (2, 64), bytes(72))


def variants_of(mount):
    return {variant["name"]: variant.get("error") for variant in mount.manifest["variants"]}


@pytest.mark.parametrize(("version", "alignment"), [(2, 256), (3, 32), (3, 1)])
def test_tensors(tmp_path, rng, version, alignment):
    blocks, values = random_tensor("q5_0", (2, 1, 3, 64), rng)
    plain = {"scalar": np.array(2.5, "f4"), "half": rng.random((3, 5)).astype("f2"), "ids": np.arange(5, dtype="i2")}
    plain["empty"] = np.zeros((0, 3), "f4")
    with opened(write_gguf(tmp_path / "m.gguf", {"q": blocks} | plain, (), version, alignment)) as model:
        assert model.manifest["format"] == "gguf"
        assert_tensors(model, plain | {"q": values()})


def test_metadata_is_strict_json_with_long_values_summarised(tmp_path):
    cases = {
        "small": (np.int8(-3), -3),
        "huge": (np.uint64(2**64 - 1), str(2**64 - 1)),
        "epsilon": (1e-5, 1e-5),
        "odd": (np.array([np.nan, np.inf, -np.inf]), ["nan", "inf", "-inf"]),
        "flag": (True, True),
        "texts": (["é\0", b"\xff"], ["é\0", "\\xff"]),
        "tokens": ([str(i) for i in range(150_000)], {"array_of": "string", "count": 150_000}),
        "nested": ([[1], [2, 3]], {"array_of": "array", "count": 2}),
        "long": ("x" * 70_000, {"string_bytes": 70_000}),
    }
    with mounted(write_gguf(tmp_path / "m.gguf", W, {key: stored for key, (stored, _) in cases.items()})) as mount:
        manifest = json.loads((mount / "manifest.json").read_text(), parse_constant=pytest.fail)
        assert manifest["metadata"] == {key: shown for key, (_, shown) in cases.items()}
        assert_tensors(mount, W)


def test_names_are_any_bytes(tmp_path):
    names = [b"..", b"a/b", b"a\0b", b"a\0c", b"\xff", b"\xfe", b""]
    with mounted(write_gguf(tmp_path / "m.gguf", {name: ONES * i for i, name in enumerate(names)})) as mount:
        assert sorted(mount.tensor(name)[0] for name in mount.manifest["tensors"]) == list(range(len(names)))


def test_unknown_type_costs_one_tensor(tmp_path):
    with opened(write_gguf(tmp_path / "m.gguf", {"new": Stored(99, (7,), bytes(5))} | W)) as model:
        assert_says(model.manifest["tensors"]["new"]["error"], "ggml type, 99")
        assert model.warning_codes == ["undecodable_tensor"]
        assert (model.tensor("w") == 1).all()


@pytest.mark.parametrize("scales", [[0.3], [0.3, 0.7, 1.9]])
def test_nvfp4_scale_is_folded_in_from_any_part(tmp_path, rng, scales):
    blocks, values = random_tensor("nvfp4", (3, 5, 128), rng)
    write_split(tmp_path / "m", [{"x.scale": np.float32(scales)}, {"x.weight": blocks}])
    with opened(tmp_path) as model:
        assert_tensors(model, {"x.weight": values() * np.float32(scales)[:, None, None]})


def test_scale_beside_another_type_stays_and_warns(tmp_path):
    tensors = {"x.weight": ONES, "x.scale": np.float32([2])}
    with opened(write_gguf(tmp_path / "m.gguf", tensors)) as model:
        assert_tensors(model, tensors)
        assert model.warning_codes == ["unapplied_scale"]


@pytest.mark.parametrize(("architecture", "warnings"), [("gemma4", []), ("llama", ["unapplied_scale"])])
def test_gemma4s_factor_for_each_expert_is_no_scale(architecture, warnings, tmp_path):
    tensors = {"blk.0.ffn_down_exps.weight": ONES.reshape(2, 2, 2), "blk.0.ffn_down_exps.scale": np.float32([2, 3])}
    with opened(write_gguf(tmp_path / "m.gguf", tensors, {"general.architecture": architecture})) as model:
        assert_tensors(model, tensors)
        assert model.warning_codes == warnings


def test_comfy_shape(tmp_path, rng):
    blocks, values = random_tensor("q4_k", (9, 256), rng)
    path = write_gguf(tmp_path / "m.gguf", {"conv": blocks}, {"comfy.gguf.orig_shape.conv": np.int32([8, 32, 1, 3, 3])})
    with opened(path) as model:
        assert_tensors(model, {"conv": values().reshape(8, 32, 1, 3, 3)})


@pytest.mark.parametrize(
    ("tensors", "metadata", "word"),
    [
        (W, {"": 1}, "is empty"),
        (W, [("k", 1), ("k", 2)], "key k is a duplicate"),
        (W, {"k": Raw(13, b"")}, "value type 13"),
        (W, {"k": Raw(STRING, struct.pack("<Q", 2**63))}, "truncated"),
        (W, {"k": Raw(ARRAY, struct.pack("<IQ", STRING, 2**61) + pack_string("a"))}, "truncated"),
        (W, {"k": NESTED}, "nests arrays"),
        (W, {"general.alignment": 0}, "power of two"),
        (W, {"general.alignment": 24}, "power of two"),
        (W, {"general.alignment": np.uint64(32)}, "u32"),
        (W, {"split.count": np.uint16(3)}, "one of 3 parts"),
        (W, {"comfy.gguf.orig_shape.w": np.int32([3, 3])}, "as many elements"),
        ([("w", ONES), ("w", ONES)], (), "duplicate"),
        ({"w" * 20_000: ONES}, (), "past the limit"),
        ({"w": np.ones((1,) * 9, "f4")}, (), "9 axes"),
        ({"w": Stored(0, (2**40, 2**40), b"")}, (), "past the limit"),
        ({"w": Stored(0, (0, 2**63), b"")}, (), "past the limit"),
        ({"w": Stored(2, (2, 16), bytes(18))}, (), "multiple of 32"),
        ({"w": Stored(0, (1,), bytes(64), offset=4)}, (), "offset is 4"),
        ({"w": Stored(0, (8,), bytes(32), offset=2**64 - 32)}, (), "truncated"),
        ({"w": Stored(0, (8,), bytes(31))}, (), "truncated"),
        (W | {"v": Stored(0, (8,), bytes(32), offset=0)}, (), "overlap"),
        ({"x.weight": NVFP4, "x.scale": np.float32([1, 2])}, (), "one for each expert"),
    ],
)
def test_refuses_contents(tmp_path, tensors, metadata, word):
    assert_refused(write_gguf(tmp_path / "m.gguf", tensors, metadata), "m.gguf", word)


@pytest.mark.parametrize(
    ("at", "patch", "word"),
    [
        (0, b"GGML", "not a GGUF file"),
        (4, struct.pack("<I", 1), "version 1"),
        (4, struct.pack("<I", 4), "version 4"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**62), "tensors are past the limit"),
        (16, struct.pack("<Q", 2**62), "keys are past the limit"),
    ],
)
def test_refuses_preamble(tmp_path, at, patch, word):
    path = write_gguf(tmp_path / "m.gguf", W)
    path.write_bytes(path.read_bytes()[:at] + patch + path.read_bytes()[at + len(patch) :])
    assert_refused(path, "m.gguf", word)


def test_refuses_every_truncation(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", W, {"k": ["a", "b"]})
    whole = path.read_bytes()
    for size in range(1, len(whole), 5):
        path.write_bytes(whole[:size])
        assert_refused(path, "m.gguf", "truncated")


def test_any_part_names_the_split_model(tmp_path):
    for path in write_split(tmp_path / "m", [{}, W, {"v": ONES * 2}], {"general.name": "first"}):
        with opened(path) as model:
            assert_tensors(model, W | {"v": ONES * 2})
            assert model.manifest["metadata"]["general.name"] == "first"


@pytest.mark.parametrize(
    ("second", "changes", "word"),
    [
        ("v", {1: {"split.no": np.uint16(0)}}, "split.no"),
        ("v", {1: {"split.count": np.uint16(3)}}, "split.count"),
        ("v", {1: {"split.tensors.count": np.int32(3)}}, "split.tensors.count"),
        ("v", dict.fromkeys((0, 1), {"split.tensors.count": np.int32(3)}), "hold 2 tensors"),
        ("w", {}, "duplicate"),
    ],
)
def test_refuses_parts_that_disagree(tmp_path, second, changes, word):
    assert_refused(write_split(tmp_path / "m", [W, {second: ONES}], changes=changes)[0], word)


def test_incomplete_and_auxiliary_variants_do_not_compete(tmp_path):
    for name in "m-Q4_0-imatrix", "mmproj-F16", "m-imatrix":
        write_gguf(tmp_path / f"{name}.gguf", {name: ONES})
    write_gguf(tmp_path / "cut.gguf", {"w": Stored(0, (8,), bytes(3))})
    first, second = write_split(tmp_path / "Q8_0/half", [W, {"v": ONES}])
    first.unlink()
    assert_refused(second, first.name, "missing")
    with mounted(tmp_path) as mount:
        errors = variants_of(mount)
        assert "truncated" in errors.pop("cut")
        assert first.name in errors.pop("half")
        assert errors == dict.fromkeys(["m-Q4_0-imatrix", "mmproj-F16", "m-imatrix"])
        assert_tensors(mount, {"m-Q4_0-imatrix": ONES})
        assert_tensors(mount.variant("mmproj-F16"), {"mmproj-F16": ONES})


def test_variant_names_are_unique(tmp_path):
    names = {"m": "m", "a/m": "a-m", "b/m": "b-m", "b/only": "only"}
    for stem, name in names.items():
        write_gguf(tmp_path / f"{stem}.gguf", {name: ONES})
    write_split(tmp_path / "m", [{"m-of-00002": ONES}, {}])
    with mounted(tmp_path) as mount:
        assert set(variants_of(mount)) == {*names.values(), "m-of-00002"}
        for name in variants_of(mount):
            assert_tensors(mount.variant(name), {name: ONES})


def test_named_file_is_found_by_content_and_lists_only_siblings(tmp_path):
    write_gguf(tmp_path / "sibling.gguf", {"v": ONES})
    write_gguf(tmp_path / "below/other.gguf", {"v": ONES})
    with mounted(write_gguf(tmp_path / "sha256-abc", W)) as mount:
        assert_tensors(mount, W)
        assert set(variants_of(mount)) == {"sha256-abc", "sibling"}


def test_safetensors_beside_it_win_unless_a_variant_is_chosen(tmp_path):
    write_gguf(write_model(tmp_path, {"v": ONES}) / "m.gguf", W)
    with opened(tmp_path) as model:
        assert_tensors(model, {"v": ONES})
    with opened(tmp_path, "variant=m") as model:
        assert_tensors(model, W)


def test_five_axes(tmp_path, rng):
    tensors = {"w": rng.normal(size=(3, 4, 1, 2, 2)).astype(np.float32)}
    with opened(write_gguf(tmp_path / "m.gguf", tensors)) as model:
        assert_tensors(model, tensors)


@pytest.mark.parametrize("scales", [None, [0.3], [0.3, 0.7]])
def test_e4m3_has_its_scale_folded_in(scales, tmp_path):
    codes = np.arange(256, dtype=np.uint8).reshape(2, 4, 32)
    tensors = {"x.weight": Stored(43, codes.shape, codes)} | ({"x.scale": np.float32(scales)} if scales else {})
    with opened(write_gguf(tmp_path / "m.gguf", tensors)) as model:
        assert_tensors(model, {"x.weight": E4M3[codes] * np.float32(scales or [1])[:, None, None]})
        assert not model.warning_codes


@pytest.mark.parametrize("key", ["prism.hadamard.block_size", "llama.quarot.enabled"])
def test_rotated_weights_warn(key, tmp_path):
    with opened(write_gguf(tmp_path / "m.gguf", W, {key: 1024})) as model:
        assert model.warning_codes == ["transformed_weights"] and key in model.manifest["checkpoint"]["error"]


def test_the_room_that_a_tensor_has_checks_its_type(tmp_path, rng):
    wide, values = random_wide_q2_0((40, 256), rng)
    with opened(write_gguf(tmp_path / "m.gguf", {"a": wide, "w": ONES, "b": wide})) as model:
        assert_tensors(model, {"a": values(), "b": values()} | W)
        assert model.warning_codes == ["mislabelled_type"]
    narrow = random_tensor("q2_0", (40, 256), rng)[0]
    assert_refused(write_gguf(tmp_path / "m.gguf", {"a": wide, "w": ONES, "b": narrow}), "overlap")


@pytest.mark.parametrize(
    ("type_id", "size"),
    [(43, 40 * 8 * 33), (41, 80 * 24), (40, 160 * 38), (1, 40 * 256 * 4)],
    ids=["mxfp8-as-e4m3", "wider-q1_0", "wider-nvfp4", "f32-as-f16"],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_larger_blocks_under_a_known_id_are_undecodable(type_id, size, is_last, tmp_path, rng):
    tensors = [("a.weight", Stored(type_id, (40, 256), random_bytes(rng, size))), ("a.scale", ONES[:1]), ("w", ONES)]
    with opened(write_gguf(tmp_path / "m.gguf", tensors[::-1] if is_last else tensors)) as model:
        assert f"{size} bytes are larger blocks" in model.manifest["tensors"]["a.weight"]["error"]
        assert model.warning_codes == ["undecodable_tensor"]
        assert (model.tensor("w") == 1).all()


@pytest.mark.parametrize(
    ("gap", "warnings"),
    [(bytes(320), []), (bytes(6144), []), (b"?" * 64, []), (b"?" * 480, ["doubtful_type"]), (b"?" * 2**17, [])],
    ids=["zeros-that-fit-blocks", "zeros-to-a-page", "too-short", "unexplained", "too-long"],
)
def test_a_gap_that_is_not_larger_blocks_stays_readable(gap, warnings, tmp_path, rng):
    codes = random_bytes(rng, 40, 256) % 127
    with opened(write_gguf(tmp_path / "m.gguf", {"a": Stored(43, codes.shape, codes.tobytes() + gap)} | W)) as model:
        assert_tensors(model, {"a": E4M3[codes]} | W)
        assert model.warning_codes == warnings


def cut_into_parts(path, cuts, pattern="{}.part{}of{}"):
    data, ends = path.read_bytes(), [0, *cuts, None]
    parts = [path.with_name(pattern.format(path.name, i + 1, len(cuts) + 1)) for i in range(len(cuts) + 1)]
    for part, begin, end in zip(parts, ends, ends[1:], strict=False):
        part.write_bytes(data[begin:end])
    path.unlink()
    return parts


@pytest.mark.parametrize("pattern", ["{}.part{}of{}", "{}.part{:02}of{:02}"])
@pytest.mark.parametrize("cuts", [[5000], [3, 3, *range(100, 9000, 1000)]], ids=len)
def test_parts_read_as_one_file(cuts, pattern, tmp_path, rng):
    tensor, values = random_tensor("q4_k", (16, 1024), rng)
    parts = cut_into_parts(write_gguf(tmp_path / "Q4_K/m.gguf", {"w": tensor}), cuts, pattern)
    for source in tmp_path, parts[0].parent, parts[0], parts[-1]:
        with opened(source) as model:
            assert_tensors(model, {"w": values()})
            assert model.manifest["variant"] == "m" and len(model.manifest["variants"]) == 1
    parts[0].write_bytes(parts[0].read_bytes()[:-1])
    assert_refused(parts[0], "m.gguf", "not a GGUF file" if cuts[0] < len("GGUF") else "truncated")
    parts[-1].unlink()
    assert_refused(tmp_path, parts[-1].name, "missing")


def test_a_whole_file_wins_over_parts_unless_one_is_named(tmp_path):
    parts = cut_into_parts(write_gguf(tmp_path / "m.gguf", W), [30])
    write_gguf(tmp_path / "m.gguf", {"w": 2 * ONES})
    for source, values in (tmp_path, 2 * ONES), (parts[1], ONES):
        with opened(source) as model:
            assert_tensors(model, {"w": values})
