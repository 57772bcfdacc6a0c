"""DMP's and Lookahead's networks in eager PyTorch, with a fitted policy's weights.

They serve only the benchmark's task, in which each feature is a modality that costs 1 and is never missing.
So they are spared prices, fees, declined purchases and encoding, and compute no product with padding.
"""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dmp_jax.methods.dmp.policy import DMPPolicy
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble


class Advisor(Protocol):
    def __call__(
        self, state: list[Tensor], x: Tensor, held: Tensor, new: Tensor, step: int
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """The next state, the [B, K] logits and the [B, M] scores, after purchase number `step`."""


def _parameter(array: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.asarray(array)))


def _linear(kernel: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(*kernel.shape)
    layer.weight, layer.bias = _parameter(np.ascontiguousarray(np.transpose(kernel))), _parameter(bias)
    return layer


def head_weights(policy: DMPPolicy) -> list[np.ndarray]:
    """Each head's weights as in the paper: head t's are [(t + 1) H, K + M], on the stacked outputs."""
    own, shared = np.asarray(policy.params["own"]), np.asarray(policy.params["shared"])
    by_head = own.reshape(*own.shape[:2], len(own), -1)
    heads = [by_head[: t + 1, :, t].reshape(-1, shared.shape[1]) / (t + 1) for t in range(len(own))]
    for head in heads:
        head[-len(shared) :] += shared
    return heads


class TorchDMP(nn.Module):
    """The peephole LSTM, and a head for each step on the stacked outputs."""

    def __init__(self, policy: DMPPolicy) -> None:
        super().__init__()
        params, self.num_classes = policy.params, policy.num_classes
        self.width = params["recurrent"].shape[0]
        self.gates = _linear(np.concatenate([params["kernel"], params["recurrent"]]), params["bias"])
        self.peepholes = _parameter(params["peepholes"])
        self.heads = nn.ModuleList(map(_linear, head_weights(policy), np.asarray(params["head_bias"])))

    def forward(
        self, state: list[Tensor], x: Tensor, held: Tensor, new: Tensor, step: int
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        cell, *outputs = state or [x.new_zeros(len(x), self.width)]
        inputs = torch.cat([x * new, new, outputs[-1] if outputs else cell], 1)
        admit, keep, candidate, emit = self.gates(inputs).chunk(4, 1)
        admit = torch.addcmul(admit, self.peepholes[0], cell).sigmoid()
        keep = torch.addcmul(keep, self.peepholes[1], cell).sigmoid()
        cell = torch.addcmul(keep * cell, admit, candidate.tanh())
        outputs.append(torch.addcmul(emit, self.peepholes[2], cell).sigmoid() * cell.tanh())
        head = self.heads[step](torch.cat(outputs, 1))
        return [cell, *outputs], head[:, : self.num_classes], head[:, self.num_classes :]

    def loss(self, x: Tensor, labels: Tensor, penalty: float, num_rows: int) -> Tensor:
        """The paper's objective, in one pass that buys as it goes."""
        state: list[Tensor] = []
        held = new = torch.zeros_like(x)
        total, last = x.new_zeros(len(x)), len(self.heads) - 1
        for step in range(last + 1):
            state, logits, scores = self(state, x, held, new, step)
            label_loss = functional.cross_entropy(logits, labels, reduction="none")
            total = total + label_loss
            scores = scores.masked_fill(held > 0, -torch.inf) if step else torch.zeros_like(scores)
            if 0 < step < last:
                choice = scores.softmax(1)
                distance = ((choice - new) * x).square().sum(1)
                total = total + penalty * choice.square().sum(1) - 0.5 * distance * (1 + label_loss.detach())
            new = torch.zeros_like(x).scatter_(1, scores.argmax(1, keepdim=True), 1.0)
            held = held + new
        heads = sum(weight.square().sum() for weight in self.heads.parameters() if weight.ndim == 2)
        return total.mean() + penalty * heads / num_rows


class _Residual(nn.Module):
    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        self.head = _linear(**params["head"])
        self.first, *rest = (_linear(**params[name]) for name in sorted(params) if name != "head")
        self.rest = nn.ModuleList(rest)

    def forward(self, inputs: Tensor, dropout: float = 0.0) -> tuple[Tensor, Tensor]:
        hidden = self.first(inputs).relu_()
        for layer in self.rest:
            hidden = hidden + layer(functional.dropout(hidden, dropout, dropout > 0)).relu_()
        return self.head(functional.dropout(hidden, dropout, dropout > 0)), hidden


class TorchLookahead(nn.Module):
    """The predictors and the valuer. It scores gain per price, with the follow-up where that helps."""

    def __init__(self, networks: ValuedEnsemble, max_steps: int) -> None:
        super().__init__()
        layers = networks.ensemble.params["params"].items()
        self.predictors = nn.ModuleList(
            _Residual({name: {kind: leaf[e] for kind, leaf in layer.items()} for name, layer in layers})
            for e in range(len(networks.ensemble.detail))
        )
        self.valuer, self.max_steps = _Residual(networks.valuer["params"]), max_steps
        edges = torch.tensor(np.asarray(networks.ensemble.edges))
        count = edges.shape[1] - 1
        self.expanded = torch.tensor(np.asarray(networks.ensemble.expanded), dtype=torch.long)
        self.slopes = 1 / edges.diff()
        self.intercepts = -edges[:, :-1] * self.slopes
        self.centres = (torch.arange(count) + 0.5) / count - 1
        self.details = [float(detail) * (8 / count) ** 0.5 for detail in networks.ensemble.detail]

    def _predict(self, x: Tensor, held: Tensor, dropout: float = 0.0) -> tuple[Tensor, Tensor]:
        pieces = torch.addcmul(self.intercepts, x[:, self.expanded, None], self.slopes).clamp_(0, 1)
        pieces, shown = pieces.add_(self.centres), held[:, self.expanded, None]
        each = [
            predictor(torch.cat([x * held, held, (pieces * (shown * detail)).flatten(1)], 1), dropout)
            for predictor, detail in zip(self.predictors, self.details, strict=True)
        ]
        return torch.stack([logits for logits, _ in each]), each[0][1]

    def _value(self, x: Tensor, held: Tensor, hidden: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """The valuer's [3, B, M] outputs, and the [B, 1] entropy."""
        probs = log_probs.exp()
        entropy = 1e-4 - (probs * log_probs).sum(1, keepdim=True)
        inputs = torch.cat([x * held, held, hidden / 2, probs, entropy, entropy.log() / 4], 1)
        return (self.valuer(inputs)[0] - 2).unflatten(1, (3, -1)).transpose(0, 1), entropy

    def forward(
        self, state: list[Tensor], x: Tensor, held: Tensor, new: Tensor, step: int
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        logits, hidden = self._predict(x, held)
        log_probs = (logits.softmax(2).mean(0) + 1e-9).log()
        if step == self.max_steps:
            return [], log_probs, held
        outputs, _ = self._value(x, held, hidden, log_probs)
        gain, later_gain = outputs[:2].sigmoid()
        if step < self.max_steps - 1:
            gain = torch.maximum(gain, (gain + later_gain) / (1 + outputs[2].clamp(max=8).exp()))
        return [], log_probs, gain

    def loss(self, batch: dict[str, Tensor], noise: float, dropout: float) -> Tensor:
        """Lookahead's loss on gathered states."""
        x, held, bought = batch["features"], batch["present"], batch["bought"]
        x = x + torch.empty_like(x).uniform_(-(3**0.5) * noise, 3**0.5 * noise)
        logits, hidden = self._predict(x, held, dropout)
        class_loss = functional.cross_entropy(logits.flatten(0, 1), batch["labels"].repeat(len(logits)))
        outputs, entropy = self._value(x, held, hidden.detach(), batch["prediction"])
        chosen = outputs.gather(2, bought.clamp(min=0)[None, :, None].expand(3, -1, 1))
        logs = torch.cat([functional.logsigmoid(chosen[:2]) + entropy.log(), chosen[2:].clamp(max=8)])
        deviance = logs.exp() - batch["outcome"] * logs
        value_loss = deviance[0] + deviance[1] + 0.1 * entropy * deviance[2]
        return class_loss + (value_loss[:, 0] * (bought >= 0)).mean()


@torch.inference_mode()
def pursue(
    advisor: Advisor, x: Tensor, max_steps: int, confidence: float | None, *, drop_stopped: bool
) -> tuple[Tensor, Tensor]:
    """The [B, K] probabilities and the [B, T] purchases. Stopped rows are masked, or dropped."""
    order, rows = torch.full((len(x), max_steps), -1), torch.arange(len(x))
    held = new = torch.zeros_like(x)
    going = torch.ones(len(x), dtype=torch.bool)
    state: list[Tensor] = []
    for step in range(max_steps + 1):
        state, logits, scores = advisor(state, x, held, new, step)
        if not step:
            final = torch.empty_like(logits)
        if confidence is not None or step == max_steps:
            probs = logits.softmax(1)
            stopping = going & (probs.amax(1) >= ((confidence or 0) if step < max_steps else 0))
            final[rows[stopping]] = probs[stopping]
            going = going & ~stopping
            if not going.any():
                break
            if drop_stopped:
                kept = going.nonzero()[:, 0]
                rows, x, held, scores, going, *state = (
                    t[kept] for t in (rows, x, held, scores, going, *state)
                )
        chosen = scores.masked_fill(held > 0, -torch.inf).argmax(1)
        order[rows, step] = torch.where(going, chosen, -1)
        new = torch.zeros_like(x).scatter_(1, chosen[:, None], 1.0)
        held = held + new
    return final, order
