"""Segments, groups and bags in the workbench: ours, the oracle and the peers agree."""

import numpy as np
import pytest
from test_sweep_impls import failures

from warpfold_bench.workloads import segments

OPS = [op.name for op in segments.OPS]


def test_ours_is_right_on_every_spread_and_kind_of_dtype(measure):
    spreads = ["length=3", f"lengths={','.join(segments.LENGTHS)}"]
    rows = [
        *measure("warpfold", op=OPS, dtype="bfloat16", shape="90x2", param=spreads),
        *measure("warpfold", op=["segment_max", "group_var"], dtype=["int8", "bool"], shape="3x70", axes="1"),
        *measure("warpfold", op=["group_argmax", "bag_mean"], shape="90", draw="stray", mode=["drop", "wrap"]),
    ]
    assert len(rows) > 40
    assert not failures(rows)
    assert {row.status for row in rows} == {"ok"}


@pytest.mark.filterwarnings("ignore:.* in beta")
@pytest.mark.parametrize("peer", ["numpy", "torch", "jax"])
def test_the_peers_have_a_right_form_for_the_preset(measure, peer):
    pytest.importorskip(peer)
    keys = {"shape": "200x3", "param": ["length=2", "lengths=mostly-empty"]}
    rows = measure(peer, op=[*OPS, "scatter_mean"], **keys)
    assert [f"{row.case.label}: {row.reason}" for row in rows if row.status != "ok"] == []


def test_a_kernel_that_gives_an_empty_segment_its_neighbours_value_is_wrong(measure):
    def by_reduceat(x, offsets, op, axis):
        return np.add.reduceat(x, np.minimum(offsets[:-1], len(x) - 1), axis)

    rows = measure(by_reduceat, op="segment_sum", shape="4000", param="lengths=equal,mostly-empty")
    assert [row.status for row in rows] == ["ok", "wrong"]
