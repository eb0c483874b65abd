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


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_training_checkpoint(protocol, tmp_path):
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
    torch.save(saved, tmp_path / "last.pt", pickle_protocol=protocol)
    with mounted(tmp_path / "last.pt") as mount:
        assert_tensors(mount, {name: tensor.numpy() for name, tensor in model.state_dict().items()})
        assert mount.warning_codes == ["unused_weights"] and '3 tensors under "ema"' in mount.stderr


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
