"""The filter box of the explorer and of the report.

What a word means is worked out here, as data, which the report carries. Its `search.js` only mirrors `Index.search`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

import pandas as pd

from warpfold_bench.analysis.selection import in_group, select
from warpfold_bench.errors import unknown
from warpfold_bench.spec.dtypes import DTYPE_ALIASES, DTYPES
from warpfold_bench.spec.impls import IMPL_GROUPS, IMPLS, split_params
from warpfold_bench.spec.keys import IMPL_ALIASES
from warpfold_bench.spec.views import VIEWS
from warpfold_bench.store import FAILURES, STATUSES
from warpfold_bench.workloads import all_ops, op_aliases

_PARSED_KEYS = ("shape", "axes", "only")
_NAMED_KEYS = ("op", "dtype", "impl", "status", "view")


@dataclass(frozen=True)
class Index:
    """All its text is in lower case."""

    rows: pd.DataFrame
    tags: "pd.Series[str]"
    """Each row's `KEY=VALUE` words, such as `op=sum impl=cupy impl=peers`."""
    words: "pd.Series[str]"
    """Each row's name, label, implementation and status."""
    meanings: dict[str, str]
    """The tag that a word stands for: `bf16` and `dtype=bf16` are both `dtype=bfloat16`."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        columns = [*_NAMED_KEYS, "params"]
        kinds = rows.drop_duplicates(columns)
        groups = pd.DataFrame({group: in_group(kinds, group) for group in IMPL_GROUPS})
        tags_of = {
            tuple(row[column] for column in columns): [*_tags(row), *(f"impl={name}" for name in of if of[name])]
            for row, of in zip(kinds[columns].to_dict("records"), groups.to_dict("records"), strict=True)
        }
        joined = {kind: " ".join(tags).lower() for kind, tags in tags_of.items()}
        tags = pd.Series([joined[kind] for kind in zip(*(rows[name] for name in columns), strict=True)], rows.index)
        words = (rows["name"] + " " + rows["label"] + " " + rows["impl"] + " " + rows["status"]).str.lower()
        present = dict.fromkeys(tag.lower() for each in tags_of.values() for tag in each)
        return cls(rows, tags.astype(object), words.map(lambda text: " ".join(text.split())), _meanings(list(present)))

    def search(self, query: str) -> pd.DataFrame:
        """A row needs one of the values of each key, and every other word: whole if any row has it so, else in part."""
        tags: dict[str, list[str]] = {}
        parsed: dict[str, list[str]] = {}
        kept = pd.Series(True, self.rows.index)
        for word in query.lower().split():
            key, equals, value = word.partition("=")
            if tag := self.meanings.get(word):
                tags.setdefault(tag.partition("=")[0], []).append(tag)
            elif not equals:
                whole = _having(self.words, [word])
                kept &= whole if whole.any() else self.words.map(lambda text, word=word: word in text).astype(bool)
            elif value and key in _PARSED_KEYS:
                parsed.setdefault(key, []).append(value)
            elif value:
                known = [each.split("=", 1) for each in self.meanings.values()]
                if values := [theirs for name, theirs in known if name == key]:
                    raise unknown(key, value, dict.fromkeys(values))
                raise unknown("filter", key, dict.fromkeys([*(name for name, _ in known), *_PARSED_KEYS]))
        for wanted in tags.values():
            kept &= _having(self.tags, wanted)
        return select(self.rows[kept], parsed)


def _having(texts: "pd.Series[str]", words: list[str]) -> "pd.Series[bool]":
    padded = [f" {word} " for word in words]
    return texts.isin([text for text in texts.unique() if any(word in f" {text} " for word in padded)])


def _tags(row: dict[object, str]) -> Iterator[str]:
    kernel, kernel_params = split_params(row["impl"])
    yield from (f"{key}={row[key]}" for key in _NAMED_KEYS)
    for key, name in (("op", row["op"]), ("impl", kernel), ("impl", row["impl"])):
        if ":" in name:  # a user's may be named without its folders, or by its function alone
            short = PurePosixPath(name).name
            yield from (f"{key}={each}" for each in (name, short, short.rpartition(":")[2]))
    if row["status"] in FAILURES:
        yield "status=failed"
    yield from filter(None, f"{row['params']},{kernel_params}".split(","))


def _meanings(present: list[str]) -> dict[str, str]:
    spellings = {
        "op": {name: name for name in all_ops()} | op_aliases(),
        "dtype": {name: name for name in DTYPES} | DTYPE_ALIASES,
        "impl": {name: name for name in (*IMPLS, *IMPL_GROUPS)} | IMPL_ALIASES,
        "status": {name: name for name in (*STATUSES, "failed")},
        "view": {name: name for name in VIEWS},
    }
    meanings = {f"{key}={word}": f"{key}={name}" for key, names in spellings.items() for word, name in names.items()}
    meanings |= {tag: tag for tag in present}
    for written, tag in list(meanings.items()):
        key, _, word = written.partition("=")
        # `long` and `short` spell dtypes, but alone they are more likely part of a layout's name.
        if key in _NAMED_KEYS and (key != "dtype" or word in DTYPES or word[-1].isdigit()):
            meanings.setdefault(word, tag)
    return meanings
