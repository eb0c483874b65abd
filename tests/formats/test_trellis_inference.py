"""Inferring a pack's layout: right or refused, never wrong."""

import itertools

import numpy as np
import pytest

from models.trellis import Layout, Pack, write_pack
from support.checks import assert_tensors
from support.library import assert_refused, opened, refusal
from support.mounting import mounted
from support.symmetric import MAPPINGS, inferred, offered, quantize, trained_matrix, trained_network, verdicts

DATA_ORDERS = ["rows"] + [f"{kind}-{2**power}" for kind in ("tile", "group") for power in range(7)]
ORDERS = list(itertools.product(DATA_ORDERS, ("rows", "tile", "group")))


def quantized(network, bits=8, group=64):
    return {f"{name}.weight": quantize(weights, bits, group, 16, np.float16) for name, weights in network.items()}


def sweep(folder, weights, rng, orders=ORDERS):
    """The verdict on each true layout, or None for a refusal. Fails on a wrong layout."""
    bits, results = next(iter(weights.values())).bits, []
    for data, scales in orders:
        layout = Layout(bits, rng.choice(MAPPINGS), data, scales, rng.choice(["low", "high"]) if bits < 8 else "low")
        found = inferred(write_pack(folder, weights, layout))
        assert set(found) <= {str(layout)}
        results.append(found.get(str(layout)))
    return results


@pytest.mark.parametrize("bits", [8, 4])
def test_a_linked_network_is_confirmed(bits, tmp_path, rng):
    assert set(sweep(tmp_path, quantized(trained_network(rng), bits), rng)) == {"confirmed"}


@pytest.mark.parametrize(("bits", "verdict"), [(8, "inferred"), (4, None)])
def test_without_a_link_only_8_bits_are_accepted(bits, verdict, tmp_path, rng):
    weights = quantized(trained_network(rng, is_linked=False), bits)
    assert set(sweep(tmp_path, weights, rng, ORDERS[::2])) == {verdict}


TWINS = [("rows", "rows"), ("tile-64", "tile"), ("group-64", "group"), ("tile-4", "tile"), ("group-4", "group")]
TOO_LARGE_TO_READ_WHOLE = {
    "square": [(1024, 1024)],
    "tall": [(8192, 128)],
    "wide": [(256, 10240)],
    "padded": [(1000, 588), (250, 1030)],
    "many": [(256, 512)] * 8,
}


@pytest.mark.parametrize("shapes", TOO_LARGE_TO_READ_WHOLE.values(), ids=TOO_LARGE_TO_READ_WHOLE)
def test_sampled_tensors(shapes, tmp_path, rng):
    network = {f"layer.{index}": trained_matrix(rng, *shape) for index, shape in enumerate(shapes)}
    assert set(sweep(tmp_path, quantized(network), rng, TWINS + ORDERS[1::8])) == {"inferred"}


def test_a_few_long_rows_look_like_columns_of_groups(tmp_path, rng):
    write_pack(tmp_path, quantized({"w": trained_matrix(rng, 48, 20480)}), Layout(8, "twos", "rows", "rows"))
    assert offered(refusal(tmp_path)) == ["8:twos:rows:rows", "8:twos:group-64:group"]


@pytest.mark.parametrize("row_spread", [0, 0.03, 0.06, 0.1])
def test_faint_structure_is_never_misread(row_spread, tmp_path, rng):
    verdicts = sweep(tmp_path, quantized({"w": trained_matrix(rng, 1024, 1024, row_spread=row_spread)}), rng, TWINS)
    assert set(verdicts) <= {0: {None}, 0.1: {"inferred"}}.get(row_spread, {None, "inferred"})


def test_an_odd_block_does_not_mislead_a_sample(tmp_path):
    """Each order samples its own blocks, so one of outliers may count against the true layout alone."""
    verdicts = []
    for rng in map(np.random.default_rng, range(8)):
        weights = trained_matrix(rng, 6144, 256, row_spread=0.1)
        weights.reshape(-1, 16, 4, 64)[rng.integers(384), :, rng.integers(4)] *= 3000
        verdicts += sweep(tmp_path, quantized({"w": weights}), rng, TWINS[3:])
    assert verdicts.count("inferred") >= len(verdicts) / 2


def test_inference_reads_a_fraction_of_a_large_pack(tmp_path, rng):
    mlp = quantized(trained_network(rng, 512, 2048))
    weights = {f"{layer}.{name}": weight for layer in range(16) for name, weight in mlp.items()}
    with mounted(write_pack(tmp_path, weights, Layout())) as mount:
        assert verdicts(mount) == {str(Layout()): "confirmed"}
        assert mount.stats["source_bytes_read"] < sum(weight.q.size for weight in weights.values()) / 2


def test_each_class_has_its_own_layout(tmp_path, rng):
    classes = {Layout(8, "half", "tile-1"): 64, Layout(4, "qmax", "tile-8", "rows", "high"): 32}
    pack, expected = Pack(), {}
    for layout, group in classes.items():
        for name, weight in quantized(trained_network(rng, is_linked=layout.bits < 8), layout.bits, group).items():
            pack.add(f"{group}.{name}", weight, layout)
            expected[f"{group}.{name}"] = weight.values()
    wide, narrow = map(str, classes)
    with mounted(pack.write(tmp_path)) as mount:
        assert_tensors(mount, expected)
        assert verdicts(mount) == {wide: "inferred", narrow: "confirmed"}
        assert mount.warning_codes == ["inferred_layout"] * 2
        assert f"layout={wide}" in mount.stderr
    with mounted(tmp_path, f"layout={wide}") as mount:
        assert verdicts(mount) == {wide: "stated", narrow: "confirmed"}
        assert mount.warning_codes == ["inferred_layout"]


def with_code(weight, rng):
    weight.q[3, 5] = -128
    return weight


def with_scales(change):
    return lambda weight, rng: weight._replace(scales=change(weight.scales, rng).astype(np.float16))


def with_dirty_padding(weight, rng):
    weight.q[weight.q == 0] = 1
    weight.q[0, 0] = 0
    return weight


DAMAGE = {
    "never-written code": (with_code, "mapping:"),
    "padding": (with_dirty_padding, "padding:"),
    "clipped": (lambda weight, rng: weight._replace(q=np.where(weight.q == 127, 100, weight.q)), "peaks:"),
    "shuffled": (with_scales(lambda scales, rng: rng.permutation(scales.ravel()).reshape(scales.shape)), "pairing:"),
    "group maximum": (with_scales(lambda scales, rng: scales * 127), "magnitude:"),
    "negative": (with_scales(lambda scales, rng: -scales), "finite and not negative"),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=DAMAGE)
def test_refusal_names_the_step(damage, words, tmp_path, rng):
    weights = {name: damage(weight, rng) for name, weight in quantized(trained_network(rng)).items()}
    assert_refused(write_pack(tmp_path, weights, Layout()), "cannot infer the layout of the 8-bit tensors", words)


def test_a_link_in_some_rows_only_is_refused(tmp_path, rng):
    network = trained_network(rng, hidden=2048)
    order = np.arange(2048).reshape(-1, 8)[:, [0, 1, 2, 3, 4, 5, 7, 6]].ravel()
    network["block.mlp.fc1"] = network["block.mlp.fc1"][order]
    assert_refused(write_pack(tmp_path, quantized(network), Layout()), "partner test", "1 fail")


@pytest.mark.parametrize(("shape", "bits"), [((16, 128), 8), ((256, 64), 8), ((512, 512), 4)])
def test_a_valid_pack_without_evidence_offers_its_layout(shape, bits, tmp_path, rng):
    layout, weights = Layout(bits, "half", "tile-8"), quantized({"w": trained_matrix(rng, *shape)}, bits)
    assert str(layout) in offered(refusal(write_pack(tmp_path, weights, layout)))
    with opened(tmp_path, f"layout={layout}") as model:
        assert_tensors(model, {"w.weight": weights["w.weight"].values()})


def test_too_many_layouts_to_list(tmp_path):
    write_pack(tmp_path, quantized({"w": np.zeros((16, 64))}), Layout())
    assert_refused(tmp_path, "mapping:", "90 layouts are still possible", "BITS:MAPPING")


def test_work_is_bounded(tmp_path, rng):
    weights = {f"w{tile}": quantize(trained_matrix(rng, 128, 512), 8, 64, tile, np.float16) for tile in range(2, 19)}
    assert_refused(write_pack(tmp_path, weights, Layout()), "limit of 16 classes")
    weights = {"w": quantize(trained_matrix(rng, 4, 4), 8, 1024, 2048, np.float16)}
    assert_refused(write_pack(tmp_path, weights, Layout()), "too large to sample")
