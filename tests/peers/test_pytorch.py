"""Files that torch.save wrote, with what training leaves beside the weights."""

import argparse
import random

import numpy as np
import pytest
import torch

from support.checks import assert_tensors
from support.mounting import assert_refused, mounted


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_training_checkpoint(protocol, is_zip, tmp_path):
    model = torch.nn.Linear(3, 2)
    optimizer, loss = torch.optim.AdamW(model.parameters()), model(torch.ones(3)).sum()
    loss.backward()
    optimizer.step()
    saved = {
        "model_state_dict": model.state_dict(),
        "optimizer_state_dict": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1),
        "rng_states": {"torch": torch.get_rng_state(), "python": random.getstate()},
        "generator": np.random.default_rng(0),
        "loss": loss.detach(),
        "args": argparse.Namespace(device=torch.device("cpu"), dtype=torch.bfloat16, size=torch.Size([2])),
        "ema": torch.optim.swa_utils.AveragedModel(model),
    }
    torch.save(saved, tmp_path / "last.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    with mounted(tmp_path / "last.pt") as mount:
        assert_tensors(mount, {name: tensor.numpy() for name, tensor in model.state_dict().items()})
        assert mount.warning_codes == ["unused_weights"] and '3 tensors under "ema"' in mount.stderr


def test_every_dtype_and_views_in_the_older_format(tmp_path):
    matrix = torch.arange(35.0).reshape(5, 7)
    floats = torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn
    integers = torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64
    saved = {str(dtype): matrix.to(dtype) for dtype in floats + integers}
    saved |= {"whole": matrix, "turned": matrix.T, "corner": matrix[2:, ::3], "empty": torch.ones(0, 2)}
    torch.save(saved, tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    with mounted(tmp_path / "a.pth") as mount:
        assert_tensors(mount, {k: (v.float() if v.is_floating_point() else v).numpy() for k, v in saved.items()})
        assert not mount.warning_codes


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.Linear(3, 2),
        lambda: torch.ones(2).as_subclass(Subclass),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    ],
    ids=["module", "subclass", "sparse", "meta", "quantized"],
)
def test_weights_that_need_code(make, tmp_path):
    torch.save({"plain": torch.ones(2), "other": make()}, tmp_path / "a.pt")
    assert_refused(tmp_path / "a.pt", "entry other", "runs no code")
