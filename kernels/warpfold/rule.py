"""How an op is differentiated. One rule serves `vjp` and PyTorch's autograd."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.family import Op

Named: TypeAlias = dict[str, Array]


class Forward(NamedTuple):
    """A call whose gradients are wanted."""

    op: Op
    settings: tuple[Any, ...]
    inputs: Named  # by operand, in order; None where one is absent
    wanted: tuple[str, ...]

    @property
    def request(self) -> Any:
        return self.op.request(*self.settings)

    def run(self, *more_settings: Any) -> Any:
        return run(self.op, self.settings + more_settings, tuple(self.inputs.values()))


class Recorded(NamedTuple):
    """A call that has run. `pullback(kept, dy)` gives at least the wanted gradients, by operand.

    It reaches arrays only through `kept`, so that autograd can tell what is held, and notice if it is changed.
    `dy` is shaped as the result is, with None for a result of several that has no gradient.
    """

    result: Any
    kept: Named
    pullback: Callable[[Named, Any], Named]


Rule: TypeAlias = Callable[[Forward], Recorded]
