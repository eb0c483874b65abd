"""Several candidates, filters, orders and groups, against numpy."""

import json
import subprocess

import numpy as np
import pytest

from support.candidates import ROLES, figures, write_candidates
from support.containers import write_model
from support.mounting import QFS, run_qfs


@pytest.fixture
def sides(tmp_path, rng):
    return write_candidates(tmp_path, rng)


def diff(*arguments):
    return json.loads(run_qfs("diff", *arguments, "--json", status=1).stdout)


def assert_figures(row, want):
    assert {key: row[key] for key in want} == pytest.approx(want, rel=1e-9)


def test_each_candidate_is_as_it_would_be_alone(sides):
    folders, (original, *candidates) = sides
    reports = diff(*folders)["candidates"]
    for report, folder, candidate, (encoding, bits) in zip(
        reports, folders[1:], candidates, [("f32", 32), ("f16", 16)], strict=True
    ):
        assert report == diff(folders[0], folder, "-o", "threads=1,simd=scalar") and report["source"] == str(folder)
        assert_figures(report["overall"], figures(original, candidate, original) | {"bits": bits})
        for row in report["tensors"]:
            assert_figures(row, figures(original, candidate, [row["name"]]) | {"encoding": encoding, "bits": bits})


def test_the_original_is_read_once(sides):
    def bytes_read(*folders):
        script = '"$0" diff "$@" >/dev/null; grep rchar /proc/$$/io'
        return int(subprocess.check_output(["bash", "-c", script, QFS, *folders]).split()[1])

    (original, fine, coarse), _ = sides
    extra = bytes_read(original, fine, coarse) - bytes_read(original, fine)
    assert extra == pytest.approx((coarse / "model.safetensors").stat().st_size, rel=0.05)


@pytest.mark.parametrize(("order", "key"), [("rmse", "rmse"), ("relative", "relative_rmse"), ("max", "max_error")])
def test_filter_and_order(order, key, sides):
    rows = diff(*sides[0][:2], "--sort", order, "--only", "*.self_attn.*")["tensors"]
    assert len(rows) == 6 and [row[key] for row in rows] == sorted((row[key] for row in rows), reverse=True)


def test_by_name_and_no_match(sides):
    rows = diff(*sides[0][:2], "--sort", "name", "--only", "*down*")["tensors"]
    assert [row["layer"] for row in rows] == ["model.layers.0", "model.layers.2", "model.layers.10"]
    assert "no tensor matches typo" in run_qfs("diff", *sides[0], "--only", "typo", status=1).stderr


def test_groups(sides):
    folders, (original, fine, _) = sides
    layers = [f"model.layers.{layer}" for layer in (0, 2, 10)]
    members = {name: [key for key in original if key.startswith(name + ".")] for name in layers}
    by_role = {role: [name for name in original if module in name] for module, role in ROLES.items()}
    for grouping, want in (
        ("layer", members | {"other": ["lm_head.weight"]}),
        ("role", by_role | {"head": ["lm_head.weight"]}),
    ):
        groups = {row["name"]: row for row in diff(*folders[:2], "--by", grouping)["groups"]}
        assert groups.keys() == want.keys()
        for name, names in want.items():
            assert_figures(groups[name], figures(original, fine, names) | {"tensors": len(names)})


def test_text(sides):
    folders, (original, fine, coarse) = sides
    errors = [f"{figures(original, side, original)['relative_rmse']:.2%}" for side in (fine, coarse)]
    lines = run_qfs("diff", *folders[:2], status=1).stdout.splitlines()
    assert lines[1].split()[-2:] == ["f32", "32.00"] and lines[-2].split()[:2] == ["overall:", errors[0]]
    lines = run_qfs("diff", *folders, "--by", "role", status=1).stdout.splitlines()
    assert lines[1].split() == ["role", "fine", "coarse"] and len(lines) == 2 + 5 + 1 + 3
    assert [line.split()[4] for line in lines[-2:]] == errors


def test_roles(tmp_path):
    want = {
        "blk.1.attn_output.weight": "o", "blk.1.ffn_gate.weight": "gate", "blk.1.ffn_gate_inp.weight": "router",
        "blk.1.ffn_up_exps.weight": "experts", "blk.1.attn_q_norm.weight": "norm", "token_embd.weight": "embedding",
        "output.weight": "head", "h.0.mlp.c_proj.weight": "down", "h.0.attn.c_proj.weight": "o",
        "h.0.ln_1.bias": "bias", "model.layers.1.mlp.gate.weight": "router",
        "model.layers.1.mlp.shared_experts.up_proj.weight": "shared experts",
        "encoder.layer.0.attention.output.dense.weight": "o", "encoder.layer.0.output.dense.weight": "down",
        "layers.4.mixer.conv1d.weight": "mixer.conv1d",
    }  # fmt: skip
    folders = [write_model(tmp_path / str(value), dict.fromkeys(want, np.float32([value]))) for value in (1, 2)]
    assert {row["name"]: row["role"] for row in diff(*folders)["tensors"]} == want
