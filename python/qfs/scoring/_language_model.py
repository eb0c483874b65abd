"""A causal language model with packed weights, run in two halves: up to its head, and from there on.

Logits are too large to keep, so the hidden states are kept and the head takes a piece of them at a time. Both halves
are the model's own code, which may scale or cap what goes into its head and what comes out."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from qfs import _report
from qfs._model import Model
from qfs.errors import MisuseError, UnsupportedError
from qfs.torch import PackedTensor
from qfs.transformers import load_packed

# A batch decodes each weight once. Past these sizes that gains nothing, and its activations take more memory.
_MOST_TOKENS_IN_A_BATCH = 2048
_MOST_HIDDEN_VALUES_IN_A_BATCH = 1 << 22


@dataclasses.dataclass(frozen=True)
class Group:
    """The weights of one layer or role of a candidate, by the names of their places in the original."""

    name: str
    weights: dict[str, torch.Tensor]
    stored_bytes: int


class _HeadReached(Exception):
    """Ends a forward pass, with the head's input."""


def _class_for(model: Model, name: str) -> Any:
    config = model.checkpoint.config or {}
    named = config.get("architectures") or []
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise UnsupportedError(f"{name} is no language model of transformers: its type is {config.get('model_type')!r}")
    if not named:
        return transformers.AutoModelForCausalLM
    cls = getattr(transformers, str(named[0]), None)
    if not cls or not cls.can_generate():
        raise UnsupportedError(f"{name} is a {named[0]}, which is no causal language model of transformers")
    return cls


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Packed weights load at once, so transformers' bar would only stand between the user and ours."""
    had_bar = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bar:
            transformers.logging.enable_progress_bar()


@dataclasses.dataclass
class LanguageModel:
    name: str
    network: Any
    replaced: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)  # weights that stand in for its own
    _decoder_output: Any = None  # of some earlier pass

    @classmethod
    def load(cls, model: Model, name: str, device: Any) -> LanguageModel:
        network_class = _class_for(model, name)
        with _quietly():
            network = load_packed(model, network_class, dtype="float32", device=device).eval()
        if network.config.is_encoder_decoder or network.get_output_embeddings() is None:
            raise UnsupportedError(f"{name} is a {type(network).__name__}, which is no causal language model")
        return cls(name, network)

    def check_takes(self, chunks: torch.Tensor) -> None:
        longest = getattr(self.network.config.get_text_config(), "max_position_embeddings", None)
        if longest and 0 < longest < chunks.shape[1]:
            raise MisuseError(f"the context is {chunks.shape[1]} tokens, but {self.name} takes at most {longest}")
        known = min(len(self.network.get_input_embeddings().weight), self.vocabulary_size)
        if chunks.max() >= known:
            raise MisuseError(f"the vocabularies disagree: token {chunks.max()} is past the {known} of {self.name}")

    @property
    def vocabulary_size(self) -> int:
        return len(self.network.get_output_embeddings().weight)

    def chunks_in_a_batch(self, context: int) -> int:
        width = self.network.get_output_embeddings().weight.shape[1]
        return max(int(min(_MOST_TOKENS_IN_A_BATCH, _MOST_HIDDEN_VALUES_IN_A_BATCH // width)) // context, 1)

    def _call(self, ids: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": ids.to(self.network.device), "use_cache": False}
        # The embedding and a head that is tied to it are two groups, so their places are kept apart.
        return torch.func.functional_call(self.network, self.replaced, kwargs=inputs, tie_weights=False).logits

    def hidden_states(self, batch: torch.Tensor, report: Callable[[float], None]) -> torch.Tensor:
        """The head's input at the scored positions, a row for each. `report` is told the share that is done."""

        def stop(head: Any, inputs: Any) -> None:
            raise _HeadReached(inputs[0][:, batch.shape[1] // 2 : -1].flatten(0, 1).clone())

        def keep_output(decoder: Any, inputs: Any, output: Any) -> None:
            self._decoder_output = _first_position_of(output)

        def tell(share: float, *call: Any) -> None:
            report(share)

        decoder = self.network.get_decoder()
        blocks = max((each for each in decoder.modules() if isinstance(each, torch.nn.ModuleList)), key=len, default=[])
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.network.get_output_embeddings().register_forward_pre_hook(stop))
            hooks.enter_context(decoder.register_forward_hook(keep_output))
            for number, block in enumerate(blocks, 1):
                hooks.enter_context(block.register_forward_hook(functools.partial(tell, number / len(blocks))))
            try:
                self._call(batch)
            except _HeadReached as reached:
                return reached.args[0]
        raise UnsupportedError(f"{self.name} is a {type(self.network).__name__}, which does not call its own head")

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """Runs the model on one token. Its decoder gives an old output at once, and its head gets `states` instead."""
        decoder, head = self.network.get_decoder(), self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda *_: (states[None],)), contextlib.ExitStack() as restoring:
            if self._decoder_output is not None:
                decoder.forward = lambda *arguments, **keywords: self._decoder_output
                restoring.callback(delattr, decoder, "forward")
            return self._call(torch.zeros(1, 1, dtype=torch.long))[0]

    def _text_weights(self) -> dict[str, tuple[str, torch.Tensor]]:
        """The whole name and the weight, by a key that is the same with and without towers around the text model."""
        parts = {"decoder": self.network.get_decoder(), "head": self.network.get_output_embeddings()}
        paths = {module: path for path, module in self.network.named_modules()}
        return {
            f"{key}.{name}": (f"{paths[part]}.{name}".lstrip("."), weight)
            for key, part in parts.items()
            for name, weight in part.state_dict(keep_vars=True).items()
        }

    def groups_for(self, original: LanguageModel, by: str) -> list[Group]:
        """Those of its weights that can differ from the original's, by layer or by role."""
        ours, theirs = self._text_weights(), original._text_weights()
        if unpaired := ours.keys() ^ theirs.keys():
            raise UnsupportedError(f"by= cannot mix {self.name} with {original.name}: only one has {min(unpaired)}")
        members: dict[str, dict[str, torch.Tensor]] = {}
        for key, (name, _) in theirs.items():
            members.setdefault(_report.group_of(name, by), {})[name] = ours[key][1]
        own_weights = dict(theirs.values())
        return [
            Group(group, weights, sum(map(_stored_bytes, {id(each): each for each in weights.values()}.values())))
            for group, weights in members.items()
            if not all(_are_known_equal(weight, own_weights[name]) for name, weight in weights.items())
        ]

    def with_weights_of(self, group: Group) -> LanguageModel:
        return LanguageModel(f"{self.name} with the group {group.name}", self.network, group.weights)


def _first_position_of(output: Any) -> Any:
    """A decoder's output, without the memory of its hidden states."""
    if not isinstance(output, transformers.utils.ModelOutput) or "last_hidden_state" not in output:
        return None
    return dataclasses.replace(output, last_hidden_state=output.last_hidden_state[:1, :1].clone())


def _stored_bytes(weight: torch.Tensor) -> int:
    """Vectors are dense, and so small that it does not matter how they were stored."""
    return int(weight.stored_bytes if isinstance(weight, PackedTensor) else weight.nbytes)


def _are_known_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Norms are seldom quantized, and their run would only find a divergence of 0."""
    return not isinstance(first, PackedTensor) and not isinstance(second, PackedTensor) and torch.equal(first, second)
