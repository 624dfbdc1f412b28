"""What the ops share whose reduction goes back into their own values. Each comes forward, and as its gradient."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import SECTOR_BYTES, Operand, Operands
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.dtypes import is_float, size_of
from warpfold_bench.spec.impls import SPECIALISTS
from warpfold_bench.spec.params import Param, Value
from warpfold_bench.spec.random_shapes import random_shape
from warpfold_bench.spec.views import Shape, dense_strides, view_with
from warpfold_bench.workloads.gradients import Forward, by_autograd, by_jax
from warpfold_bench.workloads.normalise.aten import READERS
from warpfold_bench.workloads.normalise.oracle import Along, Bounded, widened
from warpfold_bench.workloads.normalise.spellings import joined, split
from warpfold_bench.workloads.op import Arguments, Form, LibraryOp, Result, Sizes, Staged, checking_bytes

ON_CHIP_BYTES = 2 * 2**20
"""About the shared memory of a cluster of SMs. More than this, no kernel can hold between two passes."""


def _read_strides(value: Value) -> Value:
    return None if value is None else joined(split(value))


class Normalise(LibraryOp):
    kinds = drawn_kinds = ("float",)
    usual_axes = (-1,)
    second_values = "heavy-tail"
    ceiling = "copy"
    aten = READERS
    temporaries = 11
    """The float64 arrays of the case's shape that a check holds at once."""
    keeps_shape = True
    """Whether the forward result has an item for each of x's."""
    reduces_twice = True
    """Whether its results need a whole set's statistics, which must be taken first."""

    def __init__(self, function: str, summary: str, *, is_gradient: bool = False) -> None:
        super().__init__(
            function + "_gradient" * is_gradient, f"the gradient of {function}" if is_gradient else summary
        )
        self.function, self.is_gradient = function, is_gradient
        if is_gradient and self.keeps_shape:
            self.params = {**self.params, "dy_strides": Param("in items, such as 1+64", None, _read_strides)}

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, Operand]:
        """Of the forward call."""

    @abstractmethod
    def forward_call(self, function: Callable[..., Any], case: Case, *inputs: Any) -> "partial[Any]": ...

    @abstractmethod
    def answers(self, case: Case, sets: Along, *operands: Array) -> list[Bounded]:
        """From the operands, whose floats are float64."""

    @abstractmethod
    def peer_forwards(self, peer: str, case: Case, library: Any) -> Mapping[str, Forward]: ...

    @abstractmethod
    def by_hand(self, case: Case, xp: Any) -> Staged:
        """The gradient, in a library that has no automatic one."""

    def forward_result(self, case: Case) -> Result:
        return Result(case.shape, case.dtype)

    def differentiated(self, case: Case) -> list[str]:
        """The inputs whose gradients are results."""
        return [name for name, each in self.inputs(case).items() if is_float(each.dtype)]

    def swept(self, case: Case) -> list[Operand]:
        """The large arrays that the timed call reads: x or what stands for it, and any dy."""
        return [each for name, each in self.operands(case).items() if name in ("x", "dy")]

    def complete(self, case: Case) -> Case:
        require(case.axes and 0 not in case.shape, f"{self.name} needs at least one axis and one item")
        if "dy_strides" in self.params and (given := self.param(case, "dy_strides")) is not None:
            require(len(split(given)) == len(case.shape), f"dy_strides={given} does not fit rank {len(case.shape)}")
            if self._dy(case) == self._dy(usual := case.with_params(dy_strides=None)):
                case = usual
        return super().complete(case)

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        shape = random_shape(random, rank, items)
        last, any_one = (rank - 1,), (random.randrange(rank),)
        several = tuple(random.sample(range(rank), random.randint(1, rank))) if self.keeps_shape else any_one
        return replace(case, shape=shape, axes=random.choice((last, any_one, several)))

    def halved(self, case: Case) -> Case:
        half = super().halved(case)
        if "dy_strides" not in self.params or (given := self.param(case, "dy_strides")) is None:
            return half
        strides = zip(dense_strides(half.shape, split(given)), split(given), strict=True)
        return half.with_params(dy_strides=joined(tuple(dense if step else 0 for dense, step in strides)))

    def operands(self, case: Case) -> dict[str, Operand]:
        return self.inputs(case) | ({"dy": self._dy(case)} if self.is_gradient else {})

    def results(self, case: Case) -> list[Result]:
        if not self.is_gradient:
            return [self.forward_result(case)]
        inputs = self.inputs(case)
        return [Result(inputs[name].shape, inputs[name].dtype) for name in self.differentiated(case)]

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        """The case's values go to x. An infinite weight or dy would have no one right answer."""
        draws = {"x": None, "dy": "heavy-tail" if case.values == "heavy-tail" else "normal"}
        return {name: maker.values(layout, draws.get(name, "normal")) for name, layout in layouts.items()}

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        xp = device.xp
        wide = [widened(each) if is_float(each.dtype.name) else each for each in operands.viewed(xp).values()]
        answers = self.answers(case, Along(case.shape, case.axes, case.dtype), *wide)
        names = [f"d{name}" for name in self.differentiated(case)]
        # A bound of 0 would forbid even the one rounding.
        least = xp.finfo("float64" if case.dtype == "float64" else "float32").tiny
        return [
            Expected(shape, dtype, value.reshape(-1), bound.reshape(-1) + least, name)
            for (shape, dtype), (value, bound), name in zip(self.results(case), answers, names, strict=False)
        ]

    def sizes(self, case: Case) -> Sizes:
        sizes, x = super().sizes(case), self.operands(case)["x"]
        swept = self.swept(case)
        held = (
            self.sets(case).length * sum(size_of(each.dtype) for each in swept) * _sets_in_a_sector(swept[0], case.axes)
        )
        needed = sizes.needed - x.distinct_bytes + swept[0].distinct_bytes
        sectors = sizes.sectors - x.sector_bytes + swept[0].sector_bytes
        again = sum(each.sector_bytes for each in swept) if self.reduces_twice and held > ON_CHIP_BYTES else 0
        memory = checking_bytes(sizes.arrays, math.prod(case.shape), self.temporaries)
        return Sizes(needed, sectors + again, sizes.arrays, memory)

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        """A user's gradient is called as the forward function is, with `dy=` too."""
        forward = self.forward_call(function, case, *(arguments[name] for name in self.inputs(case)))
        return partial(forward, dy=arguments["dy"]) if self.is_gradient else forward

    def ours(self, case: Case, library: Any, arguments: Arguments) -> "partial[Any] | Staged":
        if not self.is_gradient:
            return super().ours(case, library, arguments)

        def prepare(*operands: Any) -> Any:
            forward = self.forward_call(getattr(library, self.function), case, *operands[:-1])
            return library.vjp(forward.func, *forward.args, **forward.keywords)[1]

        return Staged(prepare, lambda pullback, *operands: tuple(pullback(operands[-1]).values()))

    def plan(self, case: Case, **options: Any) -> Any:
        import warpfold as wf

        unread = {name: layout.unread() for name, layout in self.operands(case).items()}
        ours, arrays = self.ours(case, wf, unread), unread.values()
        whole = (lambda: ours.run(ours.prepare(*arrays), *arrays)) if isinstance(ours, Staged) else ours
        plan = wf.steps_of(whole)[-1].plan.on(options.get("device"))
        return plan.pinned(options["variant"]) if options.get("variant") else plan

    def offers(self, impl: str) -> bool:
        return impl in SPECIALISTS or super().offers(impl)

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        forwards = self.peer_forwards(peer, case, library)
        if not forwards:
            raise Unsupported(f"{peer} does not have {self.name}")
        if not self.is_gradient:
            return forwards
        wanted = [list(self.inputs(case)).index(name) for name in self.differentiated(case)]
        if peer in ("numpy", "cupy"):
            return {"formula": self.by_hand(case, library)}
        if peer == "jax":
            return by_jax(library, next(iter(forwards.values())), wanted)
        import torch

        return {name: by_autograd(torch, forward, wanted) for name, forward in forwards.items()}

    def _dy(self, case: Case) -> Operand:
        """It lies as the forward result does: without gaps, in the memory order of x."""
        shape, dtype = self.forward_result(case)
        if not self.keeps_shape:
            return Operand(shape, dtype)
        given, x = self.param(case, "dy_strides"), Operand(case.shape, case.dtype, case.view)
        strides = dense_strides(shape, x.placement()[0]) if given is None else split(given)
        return Operand(shape, dtype, view_with(shape, strides))


def _sets_in_a_sector(x: Operand, axes: Shape) -> int:
    """They are read together whether a kernel wants them or not, as channels are in channels-last memory."""
    steps = [abs(step) for step in x.placement()[0]]
    kept = [(step, n) for axis, (step, n) in enumerate(zip(steps, x.shape, strict=True)) if axis not in axes and step]
    return math.prod(min(n, -(-SECTOR_BYTES // step)) for step, n in kept)
