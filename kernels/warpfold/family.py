"""How an op is declared. The call path and the plans know ops by these types alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import DTYPES, DType
from warpfold.program import Program
from warpfold.variant import DoesNotFit, Grammar, Variant
from warpfold.view import View

# A request is a call's arguments other than its arrays, as given. A problem is the whole call, checked.
Request = TypeVar("Request")
Problem = TypeVar("Problem")
# One for each of a call's inputs; None where an optional one is left out.
Views: TypeAlias = tuple[Any, ...]


class Access(Enum):
    READ = "read"
    WRITE = "write"  # a result, which is allocated unless it is given as `out`
    UPDATE = "update"  # read, and changed in place


class Operand(NamedTuple):
    """An array argument, under the name that the caller knows it by."""

    name: str
    access: Access = Access.READ
    optional: bool = False
    is_list: bool = False  # of arrays, of any dtypes; its view is a tuple of theirs. See backends/lists.py.


class Choice(NamedTuple):
    """A planner's answer."""

    variant: Variant
    program: Program
    reasons: tuple[str, ...]
    deterministic: bool = True


ON_THE_CPU = Choice(Variant("numpy"), Program(), ("NumPy works through the arrays in cache-sized blocks",))
NOTHING_TO_DO = Choice(Variant("none"), Program(), ("there is nothing to write",))


class Identity(NamedTuple):
    """The part of a SKU that does not depend on the device."""

    family: str
    op: str
    op_code: int
    element: DType
    accumulator: DType
    outputs: tuple[DType, ...]


class Family(ABC, Generic[Request, Problem]):
    """Ops that share their checks, planner and NumPy path. Nothing here runs on a call that is already prepared.

    Kernels take the pointers of the inputs that are present, then those of the results.
    """

    # Whether its kernels then take the three arguments of `Faults`, in core/faults.cuh.
    reports_faults = False
    dtypes: Collection[DType] = DTYPES  # that its inputs may have

    @abstractmethod
    def operands(self, request: Request, count: int) -> Sequence[Operand]:
        """Names a call's `count` inputs. The first decides the device, and the kind of array that comes back."""

    @abstractmethod
    def check(self, request: Request, inputs: Views) -> Problem:
        """Raises for any bad argument."""

    @abstractmethod
    def outputs(self, problem: Problem) -> View | tuple[View, ...]:
        """The result or results as they are allocated; none for an op that returns the operand that it updates."""

    @abstractmethod
    def writing_to(self, problem: Problem, outs: tuple[View, ...], spec: DeviceSpec | None) -> Problem | None:
        """The problem with the caller's `out`, or None if its results must be copied there from temporaries."""

    @abstractmethod
    def plan(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice: ...

    def choose(self, problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
        """`plan`, but the planner's own variant gives its own launches, of which knobs do not tell everything."""
        with suppress(DoesNotFit):
            if pinned and pinned.knobs and (own := self.plan(problem, spec, None)).variant == pinned:
                return own
        return self.plan(problem, spec, pinned)

    @abstractmethod
    def numpy_path(self, problem: Problem) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        """A function of (inputs, results), which are NumPy arrays."""

    @abstractmethod
    def grammar(self) -> Grammar:
        """The variants that can be pinned."""

    @abstractmethod
    def identity(self, problem: Problem) -> Identity: ...

    @abstractmethod
    def describe(self, problem: Problem) -> dict[str, str]:
        """The labelled lines of `explain` that tell of the problem."""

    def checked(self, request: Request, inputs: Views) -> Problem:
        """`check`, once the inputs are known to be of its dtypes."""
        for operand, view in zip(self.operands(request, len(inputs)), inputs, strict=True):
            if isinstance(view, View) and view.dtype not in self.dtypes:
                raise TypeError(f"{operand.name}: dtype {view.dtype} is not supported by this function")
        return self.check(request, inputs)

    def without_repeats(self, problem: Problem) -> Problem:
        """A smaller problem whose results broadcast to this one's, if there is one; else `problem` itself."""
        return problem

    def works_in_place(self, problem: Problem, result: int) -> bool:
        """Whether the result of this number may be the very elements of an input, with no temporary."""
        return False

    def from_literal(self, request: Request, name: str, literal: Any, first_dtype: DType) -> np.ndarray:
        """A Python number or list that was given as an input other than the first."""
        return np.asarray(literal)

    def raises(self, problem: Problem) -> bool:
        """Whether the call waits to learn if a kernel reported a fault."""
        return False

    def raise_fault(self, problem: Problem, fetch: Callable[[int], np.ndarray]) -> None:
        """Raises the error behind a reported fault. `fetch(i)` brings input i to the host."""


@dataclass(frozen=True, eq=False)
class Op:
    """A declaration. It hashes by identity, as it keys the cache of prepared calls."""

    name: str
    family: Family[Any, Any]
    request: Callable[..., Any]  # from a call's settings, in order, to a request with field names
    # A plan runs a copy of its op, with these three set.
    device: str | None = None
    pinned: Variant | None = None
    admit: Callable[[Sequence[Operand], Views], None] | None = None

    def __post_init__(self) -> None:
        if not self.admit and OPS_BY_NAME.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already an op named {self.name}")


OPS_BY_NAME: dict[str, Op] = {}


def result_views(outputs: View | tuple[View, ...]) -> tuple[View, ...]:
    return (outputs,) if isinstance(outputs, View) else outputs
