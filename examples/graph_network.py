"""A graph attention network. It learns to tell graphs apart by the tags that their nodes carry.

    python examples/graph_network.py [--device cuda] [--compile]

The model takes its reductions and indexing from `ops`, which is one of the two classes below. As usual, a batch of
graphs is one large graph, in which each one's nodes lie together.
"""

import torch
import torch.nn.functional as F
from comparison import compare
from torch import nn

import warpfold as wf
import warpfold.nn as wnn

GRAPHS, CLASSES, TAGS, EDGES_A_NODE = 32, 4, 40, 6
WIDTH, HEADS, LAYERS = 32, 4, 2


class PyTorch:
    embedding_bag, batch_norm = F.embedding_bag, F.batch_norm
    cross_entropy, clip_grad_norm_ = F.cross_entropy, nn.utils.clip_grad_norm_

    @staticmethod
    def of_nodes(x, nodes):
        return x.index_select(0, nodes)

    @staticmethod
    def sum_by_node(x, nodes, count):
        return x.new_zeros(count, *x.shape[1:]).index_add_(0, nodes, x)

    @staticmethod
    def softmax_by_node(x, nodes, count):
        peaks = x.new_zeros(count, HEADS).scatter_reduce_(
            0, nodes[:, None].expand_as(x), x.detach(), "amax", include_self=False
        )
        terms = (x - peaks[nodes]).exp()
        return terms / PyTorch.sum_by_node(terms, nodes, count)[nodes]

    @staticmethod
    def mean_by_graph(x, starts):
        return torch.segment_reduce(x, "mean", offsets=starts)


class Warpfold:
    embedding_bag, batch_norm = wnn.embedding_bag, wnn.batch_norm
    cross_entropy, clip_grad_norm_ = wnn.cross_entropy, wnn.clip_grad_norm_

    @staticmethod
    def of_nodes(x, nodes):
        return wf.index_select(x, nodes)

    @staticmethod
    def sum_by_node(x, nodes, count):
        return wnn.scatter(x, nodes, dim=0, dim_size=count)

    @staticmethod
    def softmax_by_node(x, nodes, count):
        return wnn.scatter_softmax(x, nodes, dim=0, dim_size=count)

    @staticmethod
    def mean_by_graph(x, starts):
        return wnn.segment_csr(x, starts, reduce="mean")


class GraphAttention(nn.Module):
    """Each node takes a weighted mean of what its neighbours send."""

    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.message, self.as_source, self.as_target = (nn.Linear(WIDTH, size) for size in (WIDTH, HEADS, HEADS))
        self.norm = nn.BatchNorm1d(WIDTH)  # for its parameters and running statistics

    def forward(self, x, sources, targets):
        ops, norm = self.ops, self.norm
        scores = ops.of_nodes(self.as_source(x), sources) + ops.of_nodes(self.as_target(x), targets)
        shares = ops.softmax_by_node(F.leaky_relu(scores), targets, len(x))
        messages = ops.of_nodes(self.message(x), sources).unflatten(1, (HEADS, -1))
        received = ops.sum_by_node(messages * shares[..., None], targets, len(x)).flatten(1)
        normed = ops.batch_norm(received, norm.running_mean, norm.running_var, norm.weight, norm.bias, self.training)
        return x + F.gelu(normed)


class Classifier(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.tags = nn.Parameter(torch.randn(TAGS, WIDTH))
        self.layers = nn.ModuleList(GraphAttention(ops) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, tags, sources, targets, starts, labels):
        x = self.ops.embedding_bag(tags, self.tags, padding_idx=0)
        for layer in self.layers:
            x = layer(x, sources, targets)
        return self.ops.cross_entropy(self.head(self.ops.mean_by_graph(x, starts)), labels)


def make_batch():
    sizes, labels = torch.randint(10, 50, (GRAPHS,)), torch.randint(CLASSES, (GRAPHS,))
    starts = F.pad(sizes.cumsum(0), (1, 0))
    graph_of_node = torch.arange(GRAPHS).repeat_interleave(sizes)
    # Each class draws its tags from a range of its own, which overlaps the others'. Tag 0 is padding.
    tags = torch.randint(TAGS - 2 * CLASSES, (len(graph_of_node), 3)) + 2 * labels[graph_of_node, None]
    sources = torch.arange(len(graph_of_node)).repeat(EDGES_A_NODE)
    graph_of_edge = graph_of_node[sources]
    targets = starts[graph_of_edge] + torch.randint(1 << 30, sources.shape) % sizes[graph_of_edge]
    return tags, sources, targets, starts, labels


if __name__ == "__main__":
    compare(Classifier, make_batch, PyTorch, Warpfold)
