"""A small decoder whose feed-forward layers are mixtures of experts. It learns to continue arithmetic sequences.

    python examples/expert_transformer.py [--device cuda] [--compile]

The model takes its reductions and indexing from `ops`, which is one of the two classes below.
"""

import torch
import torch.nn.functional as F
from comparison import compare
from torch import nn

import warpfold as wf
import warpfold.nn as wnn

VOCABULARY, PADDING, LENGTH, BATCH = 64, 0, 32, 8
WIDTH, HEADS, LAYERS = 64, 4, 2
EXPERTS, CHOICES = 4, 2  # each token goes to its 2 best experts of 4


class PyTorch:
    embedding, layer_norm, rms_norm = F.embedding, F.layer_norm, F.rms_norm
    softmax, cross_entropy, clip_grad_norm_ = F.softmax, F.cross_entropy, nn.utils.clip_grad_norm_
    topk, mean = torch.topk, torch.mean

    @staticmethod
    def put_rows(out, index, rows):
        # A spare row takes those whose index is out of range.
        return F.pad(out, (0, 0, 0, 1)).index_add_(0, index.clamp(max=len(out)), rows)[:-1]

    @staticmethod
    def take_rows(x, index):
        return F.pad(x, (0, 0, 0, 1))[index.clamp(max=len(x))]


class Warpfold:
    embedding, layer_norm, rms_norm = wnn.embedding, wnn.layer_norm, wnn.rms_norm
    softmax, cross_entropy, clip_grad_norm_ = wnn.softmax, wnn.cross_entropy, wnn.clip_grad_norm_
    topk, mean = wf.topk, wf.mean

    @staticmethod
    def put_rows(out, index, rows):
        return wf.index_add(out, index, rows, mode="drop")

    @staticmethod
    def take_rows(x, index):
        return wf.index_select(x, index, mode="drop")


class Attention(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        queries, keys, values = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = queries @ keys.mT / keys.shape[-1] ** 0.5
        future = torch.full_like(scores[0, 0], -torch.inf).triu(1)
        mixed = self.ops.softmax(scores + future, -1) @ values
        return self.merge(mixed.transpose(1, 2).flatten(2))


class Experts(nn.Module):
    """Each expert has as many seats, so that all run in one batched product. A token that gets none skips it."""

    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 2 * WIDTH) / WIDTH**0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, 2 * WIDTH, WIDTH) / WIDTH)

    def forward(self, x):
        ops, tokens = self.ops, x.flatten(0, 1)
        shares = ops.softmax(self.router(tokens), -1)
        gates, experts = ops.topk(shares, CHOICES, -1)

        seats = len(tokens) * CHOICES // EXPERTS
        is_chosen = F.one_hot(experts.flatten(), EXPERTS)
        turn = (is_chosen.cumsum(0) * is_chosen).sum(1) - 1
        seat = torch.where(turn < seats, experts.flatten() * seats + turn, EXPERTS * seats)

        seated = ops.put_rows(tokens.new_zeros(EXPERTS * seats, WIDTH), seat, tokens.repeat_interleave(CHOICES, 0))
        answers = F.gelu(seated.view(EXPERTS, seats, WIDTH) @ self.up) @ self.down
        by_token = ops.take_rows(answers.flatten(0, 1), seat).unflatten(0, (-1, CHOICES))
        imbalance = EXPERTS * ops.mean(shares, 0) @ ops.mean(is_chosen.float(), 0)
        return (by_token * gates[..., None]).sum(1).view_as(x), imbalance


class Decoder(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.words, self.positions = (nn.Parameter(torch.randn(size, WIDTH)) for size in (VOCABULARY, LENGTH))
        self.attentions = nn.ModuleList(Attention(ops) for _ in range(LAYERS))
        self.experts = nn.ModuleList(Experts(ops) for _ in range(LAYERS))
        self.gains = nn.Parameter(torch.ones(LAYERS, 2, WIDTH))
        self.last_gain, self.last_bias = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, following):
        ops, penalty = self.ops, 0
        x = ops.embedding(tokens, self.words, padding_idx=PADDING) + self.positions
        for attention, experts, gains in zip(self.attentions, self.experts, self.gains, strict=True):
            x = x + attention(ops.rms_norm(x, (WIDTH,), gains[0]))
            update, imbalance = experts(ops.rms_norm(x, (WIDTH,), gains[1]))
            x, penalty = x + update, penalty + 0.01 * imbalance
        logits = self.head(ops.layer_norm(x, (WIDTH,), self.last_gain, self.last_bias))
        return ops.cross_entropy(logits.flatten(0, 1), following.flatten(), ignore_index=PADDING) + penalty


def make_batch():
    starts, steps, lengths = (torch.randint(low, high, (BATCH, 1)) for low, high in ((0, 64), (1, 4), (16, LENGTH)))
    positions = torch.arange(LENGTH + 1)
    tokens = torch.where(positions < lengths, 1 + (starts + steps * positions) % (VOCABULARY - 1), PADDING)
    return tokens[:, :-1], tokens[:, 1:]


if __name__ == "__main__":
    compare(Decoder, make_batch, PyTorch, Warpfold)
