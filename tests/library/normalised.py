"""What softmax, the norms and the loss must give, forward and back, worked out plainly in long double."""

import ml_dtypes
import numpy as np


def wide(array):
    return np.asarray(array).astype("f8").astype(np.longdouble)


def summed_to(values, shape):
    padded = (1,) * (values.ndim - len(shape)) + tuple(shape)
    return values.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def log_softmax(x, axis):
    shifted = wide(x) - wide(x).max(axis, keepdims=True)
    y = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return y, lambda dy: {"x": dy - np.exp(y) * dy.sum(axis, keepdims=True)}


def softmax(x, axis):
    y = np.exp(log_softmax(x, axis)[0])
    return y, lambda dy: {"x": y * (dy - (dy * y).sum(axis, keepdims=True))}


def layer_norm(x, axis, weight=None, bias=None, eps=1e-5, centres=True):
    def mean(values):
        return values.mean(axis, keepdims=True)

    deviations = wide(x) - centres * mean(wide(x))
    inverse = 1 / np.sqrt(mean(deviations**2) + eps)
    normal, factor = deviations * inverse, 1 if weight is None else wide(weight)

    def pullback(dy):
        pulled = dy * factor
        gradients = {"x": (pulled - centres * mean(pulled) - normal * mean(pulled * normal)) * inverse}
        for name, operand, values in (("weight", weight, dy * normal), ("bias", bias, dy)):
            if operand is not None:
                gradients[name] = summed_to(values, operand.shape)
        return gradients

    return normal * factor + (0 if bias is None else wide(bias)), pullback


def rms_norm(x, axis, weight=None, eps=1e-6):
    return layer_norm(x, axis, weight, eps=eps, centres=False)


def cross_entropy(logits, target, axis, ignore_index=-100, label_smoothing=0.0, reduction="mean"):
    logs, classes = np.moveaxis(log_softmax(logits, axis)[0], axis, -1), logits.shape[axis]
    counts = (target != ignore_index)[..., None]
    wanted = ((np.arange(classes) == target[..., None]) * (1 - label_smoothing) + label_smoothing / classes) * counts
    losses, divisor = -(wanted * logs).sum(-1), counts.sum() if reduction == "mean" else 1

    def pullback(dy):
        return {"logits": np.moveaxis((np.exp(logs) * counts - wanted) * dy[..., None] / max(divisor, 1), -1, axis)}

    return losses if reduction == "none" else losses.sum() / divisor, pullback


def assert_close(got, wanted, scale=None, stored=None):
    """Within a rounding to its dtype, and a few of the working type at the size `scale` of what went into it.

    `stored` is the dtype of a rounded result that it was worked out from.
    """
    assert got.shape == wanted.shape
    limits, working = ml_dtypes.finfo(got.dtype), np.finfo("f8" if got.itemsize == 8 else "f4")
    scale = np.abs(np.nan_to_num(wanted)).max(initial=0) if scale is None else scale
    slack = 32 * float(working.eps) + (0 if stored is None else 4 * float(ml_dtypes.finfo(stored).eps))
    np.testing.assert_allclose(
        got.astype("f8"),
        wanted.astype("f8"),
        float(limits.eps),
        float(slack * scale) + float(limits.smallest_subnormal),
    )
