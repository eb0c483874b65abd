"""A packed tensor does what the dense one does, and never decodes much at once."""

import contextlib
import copy
import gc
import io
import pickle
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch.nn import functional

import qfs
from qfs.torch import PackedTensor, _products
from support.containers import write_model
from support.decoding import recorded_reads
from support.gguf_file import random_tensor, write_gguf

ROWS, COLUMNS, EXPERTS = 96, 256, 4
MODES = {"grad": contextlib.nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = np.random.default_rng(0)
    shapes = {"w": (ROWS, COLUMNS), "v": (ROWS, COLUMNS), "experts": (EXPERTS, ROWS, COLUMNS)}
    tensors = {name: random_tensor("q4_k", shape, rng)[0] for name, shape in shapes.items()}
    with qfs.open(write_gguf(tmp_path_factory.mktemp("packed") / "m.gguf", tensors)) as model:
        yield model


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(_products, "_PIECE_BYTES", 1)
    monkeypatch.setattr(_products, "_FEWEST_ROWS", 20)


def values(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_close(got, want):
    got = got.decode() if isinstance(got, PackedTensor) else got
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4 * float(want.abs().max()))


def fused(t):
    """As transformers joins the projections of experts."""
    return torch.cat([torch.stack([t["w"], t["v"]]), torch.stack([t["v"], t["w"]])], dim=1)


ENDS = torch.tensor([3, 3, 4, 9], dtype=torch.int32)
IN_PIECES = {
    "linear": lambda t: functional.linear(values(5, COLUMNS), t["w"]),
    "bias": lambda t: functional.linear(values(2, 5, COLUMNS), t["w"], values(ROWS)),
    "batch with gaps": lambda t: functional.linear(values(3, 9, COLUMNS)[:, 4:], t["w"]),
    "vector": lambda t: functional.linear(values(COLUMNS), t["w"]),
    "conv1d": lambda t: torch.addmm(values(COLUMNS), values(5, ROWS), t["w"]),
    "on the left": lambda t: t["w"] @ values(COLUMNS, 3),
    "slice": lambda t: values(5, 100) @ t["w"][7:77, 50:150].T,
    "cast": lambda t: values(5, COLUMNS).double() @ t["w"].double().T,
    "embedding": lambda t: functional.embedding(torch.tensor([[5, 95], [5, 0]]), t["w"]),
    "rows": lambda t: t["w"][torch.tensor([[-1, 3]])],
    "one expert": lambda t: functional.linear(values(5, COLUMNS), fused(t)[1]),
    "all experts": lambda t: values(EXPERTS, 2, COLUMNS) @ t["experts"].mT,
    "chosen experts": lambda t: torch.bmm(fused(t)[torch.tensor([1, 1, 0])], values(3, COLUMNS, 1)),
    "transposed experts": lambda t: values(EXPERTS, 2, COLUMNS) @ t["experts"].transpose(1, 2).contiguous(),
    "grouped": lambda t: functional.grouped_mm(values(9, COLUMNS), t["experts"].mT, offs=ENDS),
}
AT_ONCE = {
    "sum": lambda t: t["w"].sum(0),
    "both packed": lambda t: t["w"] @ t["v"].T,
    "mixed join": lambda t: torch.cat([t["w"], values(2, COLUMNS)]),
    "reshape": lambda t: values(2, 512) @ t["w"].view(-1, 512).T,
    "scaled": lambda t: torch.addmm(values(COLUMNS), values(5, ROWS), t["w"], beta=2, alpha=3),
    "convolution": lambda t: functional.conv1d(values(1, ROWS, 300), t["experts"]),
    "einsum": lambda t: torch.einsum("erc,c->er", t["experts"], values(COLUMNS)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [*IN_PIECES, *AT_ONCE])
def test_an_operation(name, mode, model):
    operation = (IN_PIECES | AT_ONCE)[name]
    weights, want = model.state_dict(lazy=True), operation(model.state_dict())
    with MODES[mode](), recorded_reads() as reads:
        assert_close(operation(weights), want)
    assert reads and all(weight.is_packed for weight in weights.values())
    assert name in AT_ONCE or max(count for _, count in reads) <= 20 * COLUMNS


def test_an_expert_without_tokens_is_not_decoded(model):
    with recorded_reads() as reads:
        IN_PIECES["grouped"](model.state_dict(lazy=True))
    assert sum(count for _, count in reads) == 3 * ROWS * COLUMNS


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_backward_pass_goes_in_pieces_too(dtype, model):
    def gradient(lazy):
        inputs = values(2, 5, COLUMNS).to(dtype).requires_grad_()
        functional.linear(inputs, model["w"].torch(dtype, lazy=lazy)).square().sum().backward()
        return inputs.grad.float()

    want = gradient(False)
    with recorded_reads() as reads:
        got = gradient(True)
    assert (got - want).abs().max() <= 2 * max(torch.finfo(dtype).eps, 1e-5) * want.abs().max()
    assert max(count for _, count in reads) <= 20 * COLUMNS


def any_view(tensor, chooser):
    """A function that takes a view, or a copy, of a tensor of that shape."""
    axis, other = chooser.randrange(tensor.ndim), chooser.randrange(tensor.ndim)
    start = chooser.randrange(tensor.shape[axis])
    length = chooser.randint(1, tensor.shape[axis] - start)
    views = [
        lambda t: t.transpose(axis, other),
        lambda t: t.narrow(axis, start, length),
        lambda t: t.select(axis, start).unsqueeze(0),
        lambda t: t.unsqueeze(axis)[None].expand(2, *[-1] * (t.ndim + 1)),
        lambda t: t[::2],
        lambda t: t.chunk(2, axis)[-1],
        lambda t: t.reshape(-1, t.shape[-1]),
        lambda t: t.contiguous(),
        lambda t: torch.cat([t, t.narrow(axis, start, length)], axis),
        lambda t: torch.stack([t, t], -1 - axis),
        lambda t: t.half().float(),
    ]
    return chooser.choice(views)


@pytest.mark.parametrize("seed", range(200))
def test_any_chain_of_views(seed, model):
    chooser = random.Random(seed)
    packed, dense = model["experts"].torch(lazy=True), model["experts"].torch()
    with recorded_reads() as reads:
        for _ in range(chooser.randint(1, 6)):
            view = any_view(dense, chooser)
            packed, dense = view(packed), view(dense)
    assert not reads and packed.shape == dense.shape and torch.equal(packed, dense)


def set_data(weight):
    weight.data = values(7, 3).T[1:]


def add_to_data(weight):
    weight.data += 1


WRITES = {
    "in place": lambda weight: weight.mul_(2),
    "an item": lambda weight: weight.__setitem__((3, slice(2, 9)), 7),
    "by a mask": lambda weight: weight.__setitem__(weight > 0, 0),
    "through a view": lambda weight: weight.T[5].view(2, -1).zero_(),
    "through detach": lambda weight: weight.detach().copy_(values(ROWS, COLUMNS)),
    "through its bits": lambda weight: weight.view(torch.int32).zero_(),
    "through DLPack": lambda weight: torch.from_dlpack(weight).zero_(),
    "as out": lambda weight: torch.add(values(ROWS, COLUMNS), 1, out=weight),
    "in a list": lambda weight: torch._foreach_add_([weight], 1),
    "to data": add_to_data,
    "of data": set_data,
}


@pytest.mark.filterwarnings("ignore::qfs.ModelWarning")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_seen_by_views_and_not_by_copies(name, mode, model):
    results = []
    for lazy in True, False:
        weight = model["w"].torch(lazy=lazy)
        view, copied = weight.T[2:], weight.clone()
        with MODES[mode]():
            WRITES[name](weight)
        results.append([weight, view, copied, weight.clone(), weight @ values(weight.shape[1], 2)])
    for got, want in zip(*results, strict=True):
        assert_close(got, want)
    assert not torch.equal(results[0][0], model["w"].torch())


def test_a_write_warns_once(model):
    weight = model["w"].torch(lazy=True)
    with pytest.warns(qfs.ModelWarning, match="'w' was packed.*written to") as caught:
        assert weight.add_(1).add_(1) is weight
    assert [each.message.code for each in caught] == ["made_dense"] and not weight.is_packed


def test_what_cannot_be_written_raises(model):
    weight = model["w"].torch(lazy=True)
    for write in weight.t_, lambda: weight.resize_(3), lambda: weight.numpy().fill(0):
        with pytest.raises(ValueError):
            write()
    assert torch.equal(weight, model["w"].torch())


def test_a_dense_parameter_cannot_use_its_memory(model):
    parameter = torch.nn.Parameter(torch.zeros(ROWS, COLUMNS))
    parameter.data = model["w"].torch(lazy=True)
    with pytest.raises(NotImplementedError, match="Could not run"):
        parameter.sum()


@pytest.mark.parametrize("first", [torch.float32, torch.float16], ids=str)
def test_a_cast_rounds_as_torch_does(first, model):
    def rearranged(lazy):
        w, v = (model[name].torch(first, lazy=lazy) for name in "wv")
        return torch.cat([w[3:9], v.reshape(-1, 2 * COLUMNS)[:2, COLUMNS:]]).T.bfloat16()

    assert rearranged(True).is_packed
    assert torch.equal(rearranged(True).decode(), rearranged(False))


def test_a_module_takes_it_and_moves_it(model):
    layer = torch.nn.Linear(COLUMNS, ROWS, bias=False, device="meta")
    layer.load_state_dict({"weight": model["w"].torch(lazy=True)}, assign=True)
    twin = copy.deepcopy(layer).to(torch.float64)
    assert twin.weight.is_packed and isinstance(twin.weight, torch.nn.Parameter) and layer.weight.dtype == torch.float32
    inputs = values(2, COLUMNS).double()
    assert_close(twin(inputs), inputs @ model["w"].torch("float64").T)


@pytest.mark.filterwarnings("ignore::qfs.ModelWarning")
def test_what_is_saved_has_the_values(model):
    want, file = model.state_dict(), io.BytesIO()
    torch.save(model.state_dict(lazy=True), file)
    copies = [
        torch.load(io.BytesIO(file.getvalue()), weights_only=True),
        pickle.loads(pickle.dumps(model.state_dict(lazy=True))),
        load(save(model.state_dict(lazy=True))),
    ]
    for loaded in copies:
        assert all(type(loaded[name]) is torch.Tensor and torch.equal(loaded[name], want[name]) for name in want)
    row = model["w"].torch(lazy=True)[3]
    assert row.tolist() == np.asarray(row).tolist() == want["w"][3].tolist() and row[0].item() == want["w"][3, 0]


def test_it_keeps_its_model_open_unless_that_is_closed(tmp_path):
    source = write_model(tmp_path, {"a": np.ones((2, 2), np.float32), "ids": np.arange(3), "none": np.ones((0, 2))})
    weights = qfs.open(source).state_dict("bfloat16", lazy=True)
    gc.collect()
    assert weights["a"].sum() == 4 and weights["a"].dtype == torch.bfloat16
    assert weights["ids"].tolist() == [0, 1, 2] and weights["none"].T.sum() == 0
    with qfs.open(source) as model:
        weight = model["a"].torch(lazy=True)
    with pytest.raises(qfs.MisuseError, match="closed"):
        weight.sum()


def test_an_id_outside_the_embedding_is_an_error(model):
    for number in -1, ROWS:
        with pytest.raises(IndexError):
            functional.embedding(torch.tensor([number]), model["w"].torch(lazy=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_out_is_filled(dtype, model):
    for out in torch.empty(ROWS, COLUMNS, dtype=dtype), torch.empty(COLUMNS, ROWS, dtype=dtype).T:
        assert model["w"].torch(out=out) is out and torch.equal(out, model["w"].torch(dtype))
    parameter = torch.nn.Parameter(torch.zeros(ROWS, COLUMNS, dtype=dtype))
    assert torch.equal(model["w"].torch(dtype, out=parameter), model["w"].torch(dtype))
    for wrong in (
        torch.empty(ROWS, COLUMNS, dtype=torch.float16),
        torch.empty(3, dtype=dtype),
        np.empty((ROWS, COLUMNS)),
    ):
        with pytest.raises(qfs.MisuseError, match="out is"):
            model["w"].torch(dtype, out=wrong)
