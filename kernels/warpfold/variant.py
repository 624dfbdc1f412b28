"""A launch variant as text: a traversal and its knobs, such as `parallel-v4-u4-l256-s1`.

A caller may pin any of the knobs; the planner chooses the rest.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

# For each traversal, the values that each of its knobs may take.
Grammar: TypeAlias = Mapping[str, Mapping[str, Sequence[int]]]


class Variant(NamedTuple):
    traversal: str
    knobs: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of(traversal: str, **knobs: int) -> "Variant":
        return Variant(traversal, tuple(knobs.items()))

    def __str__(self) -> str:
        return "-".join([self.traversal, *(f"{letter}{value}" for letter, value in self.knobs)])


class DoesNotFit(ValueError):
    """A pinned variant cannot serve this layout."""


def powers_of_two(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(low.bit_length() - 1, high.bit_length()))


def parse_variant(text: str, grammar: Grammar) -> Variant:
    if not isinstance(text, str):
        raise TypeError(f"variant must be a string, not {type(text).__name__}")
    traversal, *settings = text.split("-")
    if traversal not in grammar:
        raise ValueError(f"variant: {traversal!r} is not one of {', '.join(grammar)}")
    knobs = {}
    for setting in settings:
        match = re.fullmatch(r"([a-z])([0-9]{1,10})", setting)
        if not match or match[1] not in grammar[traversal]:
            letters = ", ".join(grammar[traversal]) or "none"
            raise ValueError(f"variant: {setting!r} is not a knob of {traversal} and a number; its knobs: {letters}")
        allowed = grammar[traversal][match[1]]
        if int(match[2]) not in allowed:
            shown = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else ", ".join(map(str, allowed))
            raise ValueError(f"variant: {setting!r} is out of range; {match[1]} takes {shown}")
        knobs[match[1]] = int(match[2])
    return Variant.of(traversal, **knobs)


def neighbours(chosen: Variant, grammar: Grammar) -> Iterator[Variant]:
    """`chosen` with one knob halved, doubled or at 1. The knobs that follow from that one are left to the planner."""
    for letter, value in chosen.knobs:
        followers = {"s", {"x": "y", "y": "x"}.get(letter, "s")}
        kept = {other: setting for other, setting in chosen.knobs if other not in followers}
        for setting in sorted({value // 2, value * 2, 1 if letter in "sw" else value} - {value}):
            if setting in grammar[chosen.traversal][letter]:
                yield Variant.of(chosen.traversal, **{**kept, letter: setting})
