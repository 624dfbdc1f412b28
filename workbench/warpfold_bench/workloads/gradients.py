"""A gradient as each library gives it. The forward pass is made beforehand, and is not timed."""

from collections.abc import Callable, Sequence
from typing import Any

from warpfold_bench.workloads.op import Staged

Forward = Callable[..., Any]
"""Of a case's operands but the last, which is `dy`. `wanted` are the places of those whose gradients are results."""


def by_autograd(torch: Any, forward: Forward, wanted: Sequence[int]) -> Staged:
    def prepare(*operands: Any) -> tuple[Any, list[Any]]:
        inputs = [each.detach().requires_grad_(at in wanted) for at, each in enumerate(operands[:-1])]
        return forward(*inputs), [inputs[at] for at in wanted]

    def run(prepared: tuple[Any, list[Any]], *operands: Any) -> Any:
        return torch.autograd.grad(*prepared, operands[-1], retain_graph=True)

    return Staged(prepare, run, compiled=lambda compiler: by_autograd(torch, compiler(forward), wanted))


def by_jax(jax: Any, forward: Forward, wanted: Sequence[int]) -> dict[str, Staged]:
    """JAX saves every intermediate array, unless it is told to work them out again."""

    def staged(function: Forward) -> Staged:
        def prepare(*operands: Any) -> Any:
            def of_wanted(*arrays: Any) -> Any:
                given = dict(zip(wanted, arrays, strict=True))
                return function(*(given.get(at, each) for at, each in enumerate(operands[:-1])))

            return jax.vjp(of_wanted, *(operands[at] for at in wanted))[1]

        return Staged(prepare, lambda pullback, *operands: pullback(operands[-1]))

    return {"saved": staged(forward), "checkpoint": staged(jax.checkpoint(forward))}
