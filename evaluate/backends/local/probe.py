"""A small Transformer that learns membership from one layer's sequence of hidden states."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from miaforge.core.errors import MiaforgeError
from miaforge.core.roc import Mask
from miaforge.evaluate.backends.local.hidden import TokenStates

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class ProbeSettings:
    width: int
    depth: int
    heads: int
    dropout: float
    epochs: int
    batch: int
    learning_rate: float


class _Probe(nn.Module):
    def __init__(self, inputs: int, design: ProbeSettings) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, design.width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                design.width, design.heads, 8 * design.width, design.dropout, batch_first=True
            )
            for _ in range(design.depth)
        )
        self.exit = nn.Linear(design.width, 2)

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        hidden = self.entry(states)
        hidden = hidden + _sinusoids(*hidden.shape[1:]).to(hidden)
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=padding)
        means = hidden.masked_fill(padding[..., None], 0).sum(1) / (~padding).sum(1, keepdim=True)
        logits: Tensor = self.exit(means)
        return logits


def _sinusoids(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]


def predict_held_out(
    states: TokenStates,
    labels: Mask,
    held: Mask,
    design: ProbeSettings,
    seed: int,
    device: torch.device,
) -> Mask:
    """Train on the other texts, and say which of the held-out ones look like members."""

    def outputs(rows: Rows) -> Iterator[tuple[Rows, Tensor]]:
        for first in range(0, len(rows), design.batch):
            some = rows[first : first + design.batch]
            yield some, probe(*_padded(states, some, device))

    random, targets = np.random.default_rng(seed), torch.tensor(labels, device=device).long()
    # Classes weigh alike, so that guessing the larger one gains nothing.
    weights = (~held).sum() / 2 / torch.tensor(np.bincount(labels[~held]), device=device)
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        probe = _Probe(states.width, design).to(device)
        optimizer = torch.optim.Adam(probe.parameters(), design.learning_rate, fused=True)
        for _ in range(design.epochs):
            for rows, logits in outputs(random.permutation(np.flatnonzero(~held))):
                losses = nn.functional.cross_entropy(logits, targets[rows], reduction="none")
                (losses * weights[targets[rows]]).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
    probe.eval()
    with torch.no_grad():
        logits = torch.cat([batch_logits for _, batch_logits in outputs(np.flatnonzero(held))])
    if not logits.isfinite().all():
        raise MiaforgeError("the probe's training diverged; lower probe_learning_rate")
    return np.asarray(logits.argmax(1).cpu().numpy() == 1)


def _padded(states: TokenStates, rows: Rows, device: torch.device) -> tuple[Tensor, Tensor]:
    texts = [torch.tensor(states[row]) for row in rows.tolist()]
    lengths = torch.tensor([len(text) for text in texts])
    padding = torch.arange(int(lengths.max())) >= lengths[:, None]
    return nn.utils.rnn.pad_sequence(texts, batch_first=True).to(device), padding.to(device)
