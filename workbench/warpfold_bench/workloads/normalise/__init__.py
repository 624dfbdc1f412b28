"""Softmax, the norms and cross-entropy, forward and gradient."""

from warpfold_bench.workloads.normalise.fixed_norm import FixedNorm
from warpfold_bench.workloads.normalise.loss import CrossEntropy
from warpfold_bench.workloads.normalise.norms import Norm
from warpfold_bench.workloads.normalise.softmax import Softmax

OPS = [
    kind(function, summary, is_gradient=is_gradient)
    for kind, function, summary in (
        (Softmax, "softmax", "exp(x) over its sum"),
        (Softmax, "log_softmax", "x less its logsumexp"),
        (Norm, "layer_norm", "to mean 0 and variance 1, then weighted; also batch, group and instance norm"),
        (Norm, "rms_norm", "to a mean square of 1, then weighted"),
        (FixedNorm, "fixed_norm", "by a mean and a variance that are given, as batch norm is in eval mode"),
        (CrossEntropy, "cross_entropy", "the loss of logits, with a target class for each set"),
    )
    for is_gradient in (False, True)
]
ALIASES = {f"{op.function}_{word}": op.name for op in OPS if op.is_gradient for word in ("backward", "grad")}
