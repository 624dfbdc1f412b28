"""Lends the call path its PyTorch routes. They are built on that path, and load only when a tensor needs them."""

from typing import Any

from warpfold import call


def _followed_route(*prepared: Any) -> Any:
    from warpfold.torch_ops.route import followed_route

    return followed_route(*prepared)


def _run_in_graph(*invocation: Any) -> Any:
    from warpfold.torch_ops.compiled import run_in_graph

    return run_in_graph(*invocation)


call.pytorch.followed_route, call.pytorch.run_in_graph = _followed_route, _run_in_graph
