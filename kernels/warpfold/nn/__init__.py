"""Drop-ins for functions of torch.nn.functional, torch.nn.utils and torch_scatter. Importing this imports PyTorch."""

from warpfold import torch_ops  # noqa: F401  (a saved program finds its operators by name)
from warpfold.nn.clipping import clip_grad_norm_
from warpfold.nn.embeddings import embedding, embedding_bag
from warpfold.nn.norms import batch_norm, group_norm, layer_norm, rms_norm
from warpfold.nn.scatters import scatter, scatter_max, scatter_min, scatter_softmax, segment_csr
from warpfold.nn.softmaxes import cross_entropy, log_softmax, softmax

__all__ = [
    "batch_norm",
    "clip_grad_norm_",
    "cross_entropy",
    "embedding",
    "embedding_bag",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "rms_norm",
    "scatter",
    "scatter_max",
    "scatter_min",
    "scatter_softmax",
    "segment_csr",
    "softmax",
]
