"""qfs info, ls, cat, diff and verify."""

import json
import subprocess

import numpy as np
import pytest

from models import all_builders
from support.containers import write_model
from support.mounting import QFS, REPOSITORY, mounted, run_qfs
from support.numbers import to_bf16
from support.terminal import on_terminal

TENSORS = {
    "layer.2.weight": np.arange(3000, dtype=np.float16).reshape(50, 60),
    "layer.10.weight": np.float32([[0.1, -2], [3, 4]]),
    "ids": np.array([2**62, -1]),
}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", TENSORS)


@pytest.fixture
def variants(tmp_path, rng):
    """A folder of two GGUF files."""
    (tmp_path / "both").mkdir()
    for quant in ("q4_0", "q8_0"):
        (tmp_path / quant).mkdir()
        all_builders()[f"gguf-{quant}"](tmp_path / quant, 4, 256, rng)
        next((tmp_path / quant).iterdir()).rename(tmp_path / "both" / f"{quant}.gguf")
    return tmp_path / "both"


def as_json(*arguments, status=0):
    return json.loads(run_qfs(*arguments, "--json", status=status).stdout)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["list"],
        ["ls"],
        ["info", "a", "b"],
        ["info", "a", "--hash"],
        ["cat", "a", "b", "--dtype=int4"],
        ["ls", "a", "-o", "x"],
    ],
)
def test_usage_errors(arguments):
    result = run_qfs(*arguments, status=2)
    assert "--help" in result.stderr and not result.stdout


def test_help_and_version():
    assert "qfs diff original/" in run_qfs("--help").stdout
    assert "qfs diff" not in run_qfs("export", "--help").stdout
    assert run_qfs("--version").stdout.startswith("qfs 0.")


def test_a_failure_is_status_1(model):
    assert "No such file" in run_qfs("info", model / "absent", status=1).stderr
    with open("/dev/full", "w") as full:
        for command in (["ls", model], ["cat", model, "ids"]):
            assert subprocess.run([QFS, *command], stdout=full, stderr=subprocess.DEVNULL).returncode == 1


def test_info(model):
    info = as_json("info", model)
    assert (info["format"], info["tensors"], info["parameters"], info["stored_bytes"]) == ("safetensors", 3, 3006, 6032)
    assert info["dense_bytes"] == {"fp16": 6024, "fp32": 12032, "bf16": 6024}
    assert info["bits_per_weight"] == pytest.approx(8 * 6032 / 3006)
    assert {name: share["parameters"] for name, share in info["encodings"].items()} == {"f16": 3000, "f32": 4, "i64": 2}
    text = run_qfs("info", model, "-o", "verify").stdout
    assert all(words in text for words in ("3,006", "6.03 kB, 16.05 bits", "99.8%", "warning: "))


def test_variants(variants):
    (variants / "broken.gguf").write_bytes((variants / "q4_0.gguf").read_bytes()[:-40])
    broken, small, large = as_json("info", variants)["variants"]
    assert "truncated" in broken["error"]
    assert (small["encodings"]["q4_0"]["bits_per_weight"], large["encodings"]["q8_0"]["bits_per_weight"]) == (4.5, 8.5)
    assert "q4_0, q8_0" in run_qfs("ls", variants, status=1).stderr
    assert "q8_0" in run_qfs("ls", variants, "-o", "variant=Q8_0").stdout
    assert as_json("diff", variants, variants / "q8_0.gguf", "-o", "variant=q8_0")["identical"]


def assert_described_alike(mountpoint, source, *options):
    flags = [word for option in options for word in ("-o", option)]
    assert as_json("info", mountpoint) == as_json("info", source, *flags) | {"mounted": str(source)}
    assert run_qfs("info", mountpoint).stdout == f"mounted:     {source}\n" + run_qfs("info", source, *flags).stdout


def test_info_of_a_mountpoint(model, tmp_path):
    source = model.rename(tmp_path / "a model, é")
    with mounted(source) as mount:
        assert_described_alike(mount.root, source)
        (tmp_path / "link").symlink_to(mount.root)
        assert_described_alike(tmp_path / "link", source)
        assert "mounted" not in as_json("info", mount / "single/fp32")
        for option in "variant=a", "verify":
            assert "cannot apply" in run_qfs("info", mount.root, "-o", option, status=1).stderr


@pytest.mark.parametrize("options", [(), ("variant=q8_0",)])
def test_info_of_a_mountpoint_with_variants(options, variants):
    (variants / "broken.gguf").write_bytes((variants / "q4_0.gguf").read_bytes()[:-40])
    with mounted(variants, *options) as mount:
        assert_described_alike(mount.root, variants, *options)
        assert list(as_json("info", mount / "variants/q4_0")["encodings"]) == ["q4_0"]


def test_info_of_a_mountpoint_has_its_adapter(tmp_path, rng):
    built = all_builders()["lora-nf4"](tmp_path, 8, 256, rng)
    with mounted(built.source, *built.options) as mount:
        assert "adapter: " in run_qfs("info", mount.root).stdout
        assert_described_alike(mount.root, built.source, *built.options)


def test_ls(model):
    rows = [line.split("  ")[0] for line in run_qfs("ls", model).stdout.splitlines()]
    assert rows == ["ids", "layer.2.weight", "layer.10.weight"]
    assert run_qfs("ls", model, "*.2.*").stdout == "layer.2.weight  [50, 60]  f16  6 kB\n"
    assert [(row["name"], row["shape"]) for row in as_json("ls", model, "layer.1?.*")] == [("layer.10.weight", [2, 2])]
    assert "no tensor matches" in run_qfs("ls", model, "x*", status=1).stderr


def test_the_hash_is_the_xxh3_of_the_fp32_values_in_any_container(big, tmp_path):
    values = big.built.expected()
    dense = write_model(tmp_path / "dense", {big.name: values})
    want = subprocess.run(["xxhsum", "-H3"], input=values.tobytes(), capture_output=True, check=True).stdout.decode()
    for source in (big.source, dense):
        digest = as_json("ls", source, big.name, "--hash")[0]["hash"]
        assert len(digest) == 16 and digest in want
        assert digest in run_qfs("ls", source, "--hash").stdout


def test_cat_to_a_pipe(big, model):
    def cat(*arguments):
        return run_qfs("cat", *arguments, text=False).stdout

    values = big.built.expected()
    assert cat(big.source, big.name) == values.tobytes()
    assert cat(big.source, big.name, "--dtype", "fp16", "-o", "cache_size=1M") == big.values.tobytes()
    assert cat(big.source, big.name, "--dtype", "bf16") == to_bf16(values).tobytes()
    assert cat(model, "ids") == TENSORS["ids"].tobytes()
    assert "leave out --dtype" in run_qfs("cat", model, "ids", "--dtype", "fp16", status=1).stderr


def test_cat_to_a_terminal(model):
    def preview(*arguments):
        return "".join(on_terminal([QFS, "cat", model, *arguments]).split("\n", 1)[1].split())

    assert preview("layer.10.weight") == "[[0.1,-2],[3,4]]"
    assert preview("layer.10.weight", "--dtype", "bf16") == "[[0.1001,-2],[3,4]]"
    assert preview("ids") == f"[{2**62},-1]"
    assert preview("layer.2.weight").startswith("[[0,1,2,...,57,58,59],[60,61,62,...,117,118,119],[120,")


@pytest.mark.parametrize("typed", ["layer.10.wieght", "10"])
def test_a_mistyped_name_gets_the_nearest(model, typed):
    assert "the nearest are layer.10.weight" in run_qfs("cat", model, typed, status=1).stderr


def test_diff_figures(tmp_path, rng):
    a = {name: rng.normal(size=600_000).astype(np.float32) for name in ("same", "a little", "a lot")}
    b = a | {
        name: a[name] + rng.normal(0, noise, 600_000).astype(np.float32)
        for name, noise in (("a little", 0.01), ("a lot", 0.5))
    }
    sources = (
        write_model(tmp_path / "a", a | {"left": a["same"]}),
        write_model(tmp_path / "b", b | {"right": a["same"]}),
    )
    report = as_json("diff", *sources, status=1)
    assert [row["name"] for row in report["tensors"]] == ["a lot", "a little", "same"]
    assert (report["only_in_a"], report["only_in_b"]) == (["left"], ["right"])
    for row in report["tensors"]:
        x, y = a[row["name"]].astype(np.float64), b[row["name"]].astype(np.float64)
        assert row["rmse"] == pytest.approx(np.sqrt(np.mean((x - y) ** 2)))
        assert row["relative_rmse"] == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x))
        assert row["max_error"] == np.abs(x - y).max()
        assert row["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
    lines = run_qfs("diff", *sources, status=1).stdout.splitlines()
    assert lines[1].startswith("a lot") and lines[-1] == "2 different, 1 identical, 2 on one side only"


@pytest.mark.parametrize(
    "a, b, field",
    [
        (np.float32([1, np.nan]), np.float32([1, 2]), "nonfinite"),
        (np.float32([np.inf]), np.float32([-np.inf]), "nonfinite"),
        (np.array([2**62]), np.array([2**62 + 1]), "differing"),
        (np.float32([0, 0]), np.float32([0, 1e-45]), "differing"),
        (np.ones((2, 3), np.float32), np.ones((3, 2), np.float32), "error"),
    ],
)
def test_diff_misses_no_difference(tmp_path, a, b, field):
    first, second = write_model(tmp_path / "a", {"w": a}), write_model(tmp_path / "b", {"w": b})
    assert as_json("diff", first, second, status=1)["tensors"][0][field]
    assert as_json("diff", first, first)["identical"]


def test_diff_matches_gguf_with_hugging_face_names(tmp_path):
    subprocess.run([REPOSITORY / "scripts/make_demo_model.py", tmp_path / "m.gguf", "--layers=1"], check=True)
    run_qfs("export", tmp_path / "m.gguf", tmp_path / "dense", "--dtype", "fp32")
    report = as_json("diff", tmp_path / "dense", tmp_path / "m.gguf")
    assert "model.layers.0.self_attn.q_proj.weight" in [row["name"] for row in report["tensors"]]


def test_verify_reports_by_tensor_and_expert(model, tmp_path):
    assert as_json("verify", model) == {"ok": True, "checksums": "none", "tensors": 3, "findings": []}
    experts = np.zeros((4, 3, 2), np.float32)
    experts[1, 0], experts[3, 2] = (np.nan, -np.inf), (-65520, 65519)
    bad = write_model(tmp_path / "bad", TENSORS | {"experts.up": experts})
    (finding,) = as_json("verify", bad, status=1)["findings"]
    assert finding == {
        "name": "experts.up", "nan": 1, "infinity": 1, "fp16_overflow": 1,
        "experts": [
            {"expert": 1, "nan": 1, "infinity": 1, "fp16_overflow": 0},
            {"expert": 3, "nan": 0, "infinity": 0, "fp16_overflow": 1},
        ],
    }  # fmt: skip
    assert "  expert 3: 0 NaN, 0 infinite, 1 overflow fp16" in run_qfs("verify", bad, status=1).stdout


def test_verify_checks_checksums(tmp_path, rng):
    built = all_builders()["trellis8-rows"](tmp_path, 16, 256, rng)
    options = ["-o", ",".join(built.options)]
    assert as_json("verify", built.source, *options)["checksums"] == "match"
    shard = max(tmp_path.glob("*.bin"), key=lambda path: path.stat().st_size)
    shard.write_bytes(bytes([shard.read_bytes()[0] ^ 1]) + shard.read_bytes()[1:])
    assert "SHA-256" in run_qfs("verify", built.source, *options, status=1).stderr
