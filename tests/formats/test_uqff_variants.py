"""Which files of a UQFF folder belong together, and folders that are not fully downloaded."""

import pytest

from models import uqff
from models.uqff import named_tensors, write_uqff
from support.checks import assert_tensors
from support.containers import write_json
from support.library import assert_refused, opened
from support.messages import assert_says
from support.mounting import mounted


@pytest.fixture
def expected(tmp_path, rng):
    """Writes two variants of three shards each, and gives their tensors."""
    tensors = {}
    for stem, make in (("afq4", uqff.afq), ("my-q8_0", uqff.ggml)):
        layers = {name: make(rng, (2, 64)) for name in "ab"}
        write_uqff(tmp_path, named_tensors(layers), stem=stem, shards=3)
        tensors[stem] = {f"{name}.weight": layer.expected() for name, layer in layers.items()}
    return tensors


def output(quant, stem="afq4", **rest):
    return {"quant": quant, "shards": [f"{stem}-{shard}.uqff" for shard in range(3)]} | rest


def write_report(folder, *outputs):
    return write_json(folder / "uqff_report.json", {"schema": 1, "outputs": outputs})


def errors(mount):
    return {variant["name"]: variant.get("error") for variant in mount.manifest["variants"]}


@pytest.mark.parametrize("source", ["", "residual.safetensors", "uqff_report.json", "config.json"])
def test_variants_mount_side_by_side(source, expected, tmp_path):
    write_report(tmp_path, output("small", layers=2))
    with mounted(tmp_path / source) as mount:
        assert errors(mount) == {"small": None, "my-q8_0": None}
        assert "tensors" not in mount.manifest
        assert_tensors(mount.variant("small"), expected["afq4"])
        assert_tensors(mount.variant("my-q8_0"), expected["my-q8_0"])


@pytest.mark.parametrize(("source", "options"), [("afq4-2.uqff", []), ("", ["variant=AFQ4"])])
def test_a_file_or_a_name_picks_the_whole_variant(source, options, expected, tmp_path):
    with opened(tmp_path / source, *options) as model:
        assert_tensors(model, expected["afq4"])


def test_a_number_is_a_shard_only_beside_shard_zero(tmp_path, rng):
    for name in ("phi-4", "phi-3", "single", "Quant"):
        write_uqff(tmp_path, named_tensors({"a": uqff.ggml(rng, (2, 32))}))
        (tmp_path / "quant-0.uqff").rename(tmp_path / f"{name}.uqff")
    write_uqff(tmp_path, named_tensors({"a": uqff.ggml(rng, (2, 32))}))
    with mounted(tmp_path) as mount:
        assert errors(mount) == dict.fromkeys(["phi-3", "phi-4", "single", "Quant", "quant-0.uqff"])


def test_shards_are_counted_as_numbers(tmp_path, rng):
    layers = {name: uqff.ggml(rng, (2, 32)) for name in "abc"}
    with opened(write_uqff(tmp_path, named_tensors(layers), shards=12)) as model:
        assert_tensors(model, {f"{name}.weight": layer.expected() for name, layer in layers.items()})


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


DAMAGES = {
    "gap": (lambda folder: (folder / "afq4-1.uqff").unlink(), "afq4-1.uqff"),
    "truncated": (lambda folder: truncate(folder / "afq4-2.uqff"), "afq4-2.uqff"),
    "last shard": (lambda folder: (folder / "afq4-2.uqff").unlink(), "missing"),
    "count": (lambda folder: write_report(folder, output("afq4", layers=3)), "has 2 layers; expected 3"),
    "reported": (lambda folder: write_report(folder, output("afq4", shards=["afq4-0.uqff", "afq4-1.uqff",
                 "afq4-2.uqff", "more.uqff"])), "more.uqff"),
}  # fmt: skip


@pytest.mark.parametrize("damage", DAMAGES)
def test_an_incomplete_variant_costs_only_itself(damage, expected, tmp_path):
    apply, words = DAMAGES[damage]
    apply(tmp_path)
    with mounted(tmp_path) as mount:
        assert_says(errors(mount)["afq4"], words, source=tmp_path)
        assert_tensors(mount, expected["my-q8_0"])
    assert_refused(tmp_path, words, options=["variant=afq4"])


@pytest.mark.parametrize("options", [[], ["variant=afq4"]])
@pytest.mark.usefixtures("expected")
def test_the_residual_is_required(options, tmp_path):
    (tmp_path / "residual.safetensors").unlink()
    assert_refused(tmp_path, "residual.safetensors", "incomplete", options=options)


@pytest.mark.parametrize("source", ["", "residual.safetensors"])
@pytest.mark.usefixtures("expected")
def test_the_residual_alone_is_no_model(source, tmp_path):
    for shard in tmp_path.glob("*.uqff"):
        shard.unlink()
    assert_refused(tmp_path / source, "only part of a UQFF model")


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ([], "outputs"),
        ([3], "quant"),
        ([output("")], "quant"),
        ([output("a", shards=[])], "shards"),
        ([output("a", shards=[1])], "plain file names"),
        ([output("a", shards=[".."])], "plain file names"),
        ([output("a", shards=["sub/afq4-0.uqff"])], "plain file names"),
        ([output("a"), output("A", "my-q8_0")], "two variants"),
        ([output("a"), output("b")], "claimed twice"),
    ],
)
@pytest.mark.usefixtures("expected")
def test_bad_reports_are_refused(outputs, words, tmp_path):
    write_report(tmp_path, *outputs)
    assert_refused(tmp_path, "uqff_report.json", words)
