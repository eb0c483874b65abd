"""Turns logits into perplexity, divergence and agreement."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from qfs.errors import DamagedError
from qfs.scoring._language_model import LanguageModel

# A head is decoded once for each piece of logits. The sums then go through that in blocks that stay in the CPU's cache.
_PIECE_VALUES = 1 << 25
_BLOCK_VALUES = 1 << 19


@dataclasses.dataclass
class Tally:
    """One run's figures at each scored position, in order."""

    name: str
    surprises: list[float] = dataclasses.field(default_factory=list)  # -log q[next token]
    divergences: list[float] = dataclasses.field(default_factory=list)
    agreements: int = 0

    def add(self, figures: list[float], values: torch.Tensor) -> None:
        if not values.isfinite().all():
            raise DamagedError(f"{self.name} has NaN or infinity in its outputs; `qfs verify` checks its weights")
        figures += values.tolist()

    def position_count(self) -> int:
        return len(self.surprises)

    def perplexity(self) -> float:
        # A broken model can pass the range of a double, and JSON has no infinity.
        return math.exp(min(math.fsum(self.surprises) / len(self.surprises), 700))

    def top1(self) -> float:
        return self.agreements / len(self.divergences)

    def divergence(self, chunk_count: int) -> dict[str, Any]:
        """The positions of a chunk are correlated, so the error comes from the chunks' means."""
        values = np.array(self.divergences)
        means = values.reshape(chunk_count, -1).mean(axis=1)
        return {
            "mean": float(values.mean()),
            "error": float(means.std(ddof=1) / math.sqrt(chunk_count)) if chunk_count > 1 else None,
            "median": float(np.median(values)),
            "p99": float(np.quantile(values, 0.99)),
            "max": float(values.max()),
        }


def _blocks(logits: torch.Tensor) -> list[slice]:
    step = max(_BLOCK_VALUES // logits.shape[1], 1) if logits.is_cpu else len(logits)
    return [slice(start, start + step) for start in range(0, len(logits), step)]


def _normalize(logits: torch.Tensor, next_tokens: torch.Tensor, tally: Tally | None) -> torch.Tensor:
    """Turns logits into log-probabilities, in place."""
    for block in _blocks(logits):
        logits[block] = logits[block].log_softmax(1)
    if tally:
        of_next_tokens = logits.gather(1, next_tokens[:, None].to(logits.device))[:, 0]
        tally.add(tally.surprises, -of_next_tokens)
    return logits


def _compare(original: torch.Tensor, candidate: torch.Tensor, tally: Tally) -> None:
    """Takes log-probabilities. Where one vocabulary is padded further, the distributions over the rest are compared."""
    shared = min(original.shape[1], candidate.shape[1])
    for block in _blocks(original):
        p = original[block]
        q = candidate[block]
        if p.shape != q.shape:
            p = p[:, :shared].log_softmax(1)
            q = q[:, :shared].log_softmax(1)
        # A token that the original rules out adds nothing, although its term is 0 times infinity.
        terms = (p - q).mul_(p.exp()).masked_fill_(p.isneginf(), 0)
        tally.add(tally.divergences, terms.sum(1))
        tally.agreements += int((p.argmax(1) == q.argmax(1)).sum())


def add_pieces(
    original: tuple[LanguageModel, torch.Tensor, Tally | None],
    others: list[tuple[LanguageModel, torch.Tensor, Tally]],
    next_tokens: torch.Tensor,
) -> None:
    """Each model comes with its hidden states, which have a row for each of the next tokens, and its tally."""
    own_model, own_states, own_tally = original
    piece_count = math.ceil(len(next_tokens) * own_model.vocabulary_size / _PIECE_VALUES)
    step = math.ceil(len(next_tokens) / piece_count)
    for start in range(0, len(next_tokens), step):
        rows = slice(start, start + step)
        p = _normalize(own_model.logits(own_states[rows]), next_tokens[rows], own_tally)
        for model, states, tally in others:
            _compare(p, _normalize(model.logits(states[rows]), next_tokens[rows], tally), tally)
        del p
