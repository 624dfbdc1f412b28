"""The norms as each peer's users write them. A form takes x, and then any weight and bias."""

import importlib
import math
from dataclasses import dataclass
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.views import Shape
from warpfold_bench.workloads.gradients import Forward
from warpfold_bench.workloads.normalise.arranging import arranged, on_dense_rows, on_rows, stored, working
from warpfold_bench.workloads.op import Staged


@dataclass(frozen=True)
class NormPeers:
    case: Case
    centres: bool
    eps: float
    varying: Shape
    """The axes along which the weight varies."""
    affine: int
    """How many of weight and bias there are."""

    def formula(self, xp: Any) -> Forward:
        def forward(x: Array, *affine: Array) -> Array:
            x = working(x)
            deviations = x - x.mean(self.case.axes, keepdims=True) if self.centres else x
            y = deviations * self._gain(xp, deviations)
            if affine:
                y *= working(affine[0])
            if affine[1:]:
                y += working(affine[1])
            return stored(y, self.case.dtype)

        return forward

    def gradient_formula(self, xp: Any) -> Staged:
        axes, others = self.case.axes, tuple(axis for axis in range(len(self.case.shape)) if axis not in self.varying)

        def run(saved: tuple[Array, Array], x: Array, *rest: Array) -> tuple[Array, ...]:
            affine, dy, (mean, gain) = rest[:-1], working(rest[-1]), saved
            unit = (working(x) - mean) * gain if self.centres else working(x) * gain
            pulled = dy * working(affine[0]) if affine else dy
            dx = unit * -(pulled * unit).mean(axes, keepdims=True)
            dx += pulled
            if self.centres:
                dx -= pulled.mean(axes, keepdims=True)
            dx *= gain
            sums = [(dy if at else dy * unit).sum(others).reshape(each.shape) for at, each in enumerate(affine)]
            return stored(dx, self.case.dtype), *(stored(each, affine[0].dtype.name) for each in sums)

        def prepare(x: Array, *rest: Array) -> tuple[Array, Array]:
            mean = working(x).mean(axes, keepdims=True)
            deviations = working(x) - mean if self.centres else working(x)
            return mean, self._gain(xp, deviations)

        return Staged(prepare, run)

    def torch(self, torch: Any) -> dict[str, Forward]:
        functional, eps, (batch, groups, within, spatial) = torch.nn.functional, self.eps, self._roles
        fused = functional.layer_norm if self.centres else functional.rms_norm

        def of_rows(x: Any, *affine: Any) -> Any:
            return fused(x, x.shape[1:], *_flat(affine, x.dtype), eps=eps)

        def of_channels(x: Any, *affine: Any) -> Any:
            return functional.batch_norm(x, None, None, *_flat(affine), training=True, eps=eps)

        def of_groups(x: Any, *affine: Any) -> Any:
            return functional.group_norm(x, self._items(groups), *_flat(affine, x.dtype), eps=eps)

        plain, name = on_rows(of_rows, self.case), "layer_norm" if self.centres else "rms_norm"
        if not self.affine and self.centres and batch and spatial and spatial[0] < batch[0]:
            return {"batch_norm": self._as_image(of_channels, spatial[:1], batch, spatial[1:]), name: plain}
        if self._weights_rows:
            return {name: plain}
        if not self.centres:
            return {name: lambda x, weight: (plain(x) * weight).to(x.dtype)}
        if not batch and not within and spatial:
            leading = [axis for axis in spatial[:1] if groups and axis < groups[0]]
            return {"batch_norm": self._as_image(of_channels, leading, groups, spatial[len(leading) :])}
        return {"group_norm": self._as_image(of_groups, batch, groups + within, spatial)}

    def liger(self, liger: Any) -> dict[str, Forward]:
        batch, groups, within, spatial = self._roles
        channels = self._items(groups + within)

        def of_rows(x: Any, *affine: Any) -> Any:
            if self.centres:
                return liger.liger_layer_norm(x, *_flat(affine), self.eps)
            # Its defaults round before the weight is applied, and write dx over dy.
            return liger.liger_rms_norm(x, *(_flat(affine) or [None]), self.eps, casting_mode="gemma", in_place=False)

        def of_groups(x: Any, *affine: Any) -> Any:
            return liger.liger_group_norm(x.contiguous(), *_flat(affine), channels, self._items(groups), self.eps)

        if self._weights_rows and (self.affine == 2 or not self.centres):
            return {"usual": on_dense_rows(of_rows, self.case)}
        if self.affine == 2 and (batch or within):
            return {"group_norm": self._as_image(of_groups, batch, groups + within, spatial)}
        raise Unsupported("liger has no norm with such weights")

    def quack_rms_norm(self, quack: Any) -> Forward:
        self._require_quack_takes()
        return on_dense_rows(lambda x, *affine: quack.rmsnorm(x, *_flat(affine), eps=self.eps), self.case)

    def quack_layer_norm(self, *, is_gradient: bool) -> Staged:
        """It is outside autograd, and wants float32 weights, which its users would keep."""
        self._require_quack_takes()
        module, shape, length = importlib.import_module("quack.rmsnorm"), self.case.shape, self._items(self.case.axes)

        def rows(x: Any) -> Any:
            return x.reshape(-1, length).contiguous()

        def prepare(x: Any, *rest: Any) -> tuple[list[Any], Any]:
            affine = [each.reshape(-1).float() for each in rest[: self.affine]]
            return affine, module.layernorm_fwd(rows(x), *affine, eps=self.eps, return_rstd=True, return_mean=True)[1:]

        def forward(saved: tuple[list[Any], Any], x: Any, *rest: Any) -> Any:
            return module.layernorm_fwd(rows(x), *saved[0], eps=self.eps).view(shape)

        def gradient(saved: tuple[list[Any], Any], x: Any, *rest: Any) -> tuple[Any, ...]:
            found = module.layernorm_bwd(rows(x), saved[0][0], rows(rest[-1]), *saved[1], has_bias=self.affine == 2)
            return tuple(each.view(like.shape) for each, like in zip(found, (x, *rest[:-1]), strict=False))

        if not self.affine or self.case.axes[0] != len(shape) - len(self.case.axes):
            raise Unsupported("quack's layer norm needs a weight, and the last axes")
        return Staged(prepare, gradient if is_gradient else forward)

    @property
    def _roles(self) -> list[list[int]]:
        """The axes that group norm would call its batch, its groups, the channels within one, and its space."""
        kinds = [(False, False), (False, True), (True, True), (True, False)]
        axes = range(len(self.case.shape))
        return [[axis for axis in axes if (axis in self.case.axes, axis in self.varying) == kind] for kind in kinds]

    @property
    def _weights_rows(self) -> bool:
        """Whether there is no weight, or one for each item of a set."""
        _, groups, _, spatial = self._roles
        return not self.affine or self._items(groups + spatial) == 1

    def _items(self, axes: Any) -> int:
        return math.prod(self.case.shape[axis] for axis in axes)

    def _as_image(self, function: Forward, batch: list[int], channels: list[int], spatial: list[int]) -> Forward:
        """Space keeps its axes, by which PyTorch knows channels-last memory."""
        merged = (self._items(batch), self._items(channels), *(self.case.shape[axis] for axis in spatial))
        if channels == sorted(channels):
            return arranged(function, self.case.shape, batch + channels + spatial, merged)
        order = [axis - self.varying[0] for axis in batch + channels + spatial if axis >= self.varying[0]]

        def reordering(x: Any, *affine: Any) -> Any:
            return function(x, *(each.permute(order) for each in affine))

        return arranged(reordering, self.case.shape, batch + channels + spatial, merged)

    def _require_quack_takes(self) -> None:
        if not self._weights_rows:
            raise Unsupported("quack has no norm with such weights")

    def _gain(self, xp: Any, deviations: Array) -> Array:
        return 1 / xp.sqrt((deviations * deviations).mean(self.case.axes, keepdims=True) + self.eps)


def _flat(affine: tuple[Any, ...], dtype: Any = None) -> list[Any]:
    """On a GPU, only batch norm takes weights of another dtype than x."""
    return [each.reshape(-1).to(dtype or each.dtype) for each in affine]
