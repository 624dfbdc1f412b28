"""The models of the preset `models`: one training step of each, at its real size, on meta tensors.

`python sweeps/models/define.py` writes their logs again.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import warpfold_bench

HALF = torch.bfloat16


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    """With its batch norm, whose weights stay float32, as they do under autocast."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, dtype=HALF)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        steps = [_convolution(inputs, width, 1), nn.ReLU(), _convolution(width, width, 3, stride), nn.ReLU()]
        self.body = nn.Sequential(*steps, _convolution(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else _convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def resnet(batch: int = 128) -> Tensor:
    """ResNet-50, on channels-last images of 224 × 224."""
    layers, channels = [_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000, dtype=HALF))
    images = torch.empty(batch, 3, 224, 224, dtype=HALF, memory_format=torch.channels_last)
    return F.cross_entropy(model.to(memory_format=torch.channels_last)(images), _tokens(batch))


class EncoderLayer(nn.Module):
    """Its attention is written out, softmax and all."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.into, self.out_of = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = _heads(self.into(x), self.heads)
        shares = (query @ key.mT / key.shape[-1] ** 0.5).softmax(-1)
        x = self.norms[0](x + self.out_of((shares @ value).transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.feed_forward(x))


def encoder(batch: int = 32, length: int = 512, width: int = 768, vocabulary: int = 30522) -> Tensor:
    """Of the size of BERT-base, predicting masked tokens."""
    words, positions = nn.Embedding(vocabulary, width, dtype=HALF), nn.Embedding(length, width, dtype=HALF)
    layers = [nn.LayerNorm(width), *(EncoderLayer(width, 12) for _ in range(12)), nn.Linear(width, vocabulary)]
    logits = nn.Sequential(*layers).to(HALF)(words(_tokens(batch, length)) + positions(_tokens(length)))
    return F.cross_entropy(logits.flatten(0, 1), _tokens(batch * length))


class Experts(nn.Module):
    """Each token goes to its best few. Meta tensors have no values, so the experts get equal shares."""

    def __init__(self, width: int, hidden: int, count: int, chosen: int) -> None:
        super().__init__()
        self.chosen, self.router = chosen, nn.Linear(width, count, bias=False)
        self.up, self.down = (nn.Parameter(torch.empty(count, *shape)) for shape in ((width, hidden), (hidden, width)))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, experts = self.router(tokens).float().softmax(-1).topk(self.chosen)
        order = experts.flatten().argsort()
        rows = order // self.chosen
        routed = tokens.index_select(0, rows).unflatten(0, (len(self.up), -1))
        answers = (F.silu(routed @ self.up) @ self.down).flatten(0, 1)
        weighted = answers * weights.flatten().index_select(0, order)[:, None].to(x.dtype)
        return torch.zeros_like(tokens).index_add(0, rows, weighted).view_as(x)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.experts = heads, Experts(width, width // 2, count=64, chosen=8)
        self.into, self.out_of = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-6) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        attended = F.scaled_dot_product_attention(*_heads(self.into(self.norms[0](x)), self.heads), is_causal=True)
        x = x + self.out_of(attended.transpose(1, 2).flatten(2))
        return x + self.experts(self.norms[1](x))


def decoder(batch: int = 2, length: int = 4096, width: int = 2048, vocabulary: int = 50304) -> Tensor:
    """16 layers with rms norm and fused attention. Each token goes to 8 of 64 experts."""
    layers = [nn.Embedding(vocabulary, width), *(DecoderLayer(width, 16) for _ in range(16))]
    model = nn.Sequential(*layers, nn.RMSNorm(width, eps=1e-6), nn.Linear(width, vocabulary, bias=False)).to(HALF)
    return F.cross_entropy(model(_tokens(batch, length)).flatten(0, 1), _tokens(batch * length))


def _tokens(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int64)


def _heads(projected: Tensor, heads: int) -> tuple[Tensor, ...]:
    return projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


LOSSES: tuple[Callable[[], Tensor], ...] = (resnet, encoder, decoder)


def write_logs(folder: Path) -> None:
    for loss in LOSSES:
        with torch.device("meta"), warpfold_bench.capture(folder / f"{loss.__name__}.txt"):
            loss().backward()


if __name__ == "__main__":
    write_logs(Path(__file__).parent)
