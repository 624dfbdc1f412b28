"""Trains a model twice from one seed, on plain PyTorch and on warpfold, and compares the losses and step times."""

import argparse
import time

import torch


def compare(make_model, make_batch, pytorch_ops, warpfold_ops):
    """`make_model(ops)` gives a module whose result is its loss, and `make_batch()` that module's arguments."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--compile", action="store_true", help="run both models under torch.compile")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    expected, pytorch_ms = train(make_model, make_batch, pytorch_ops, options)
    losses, warpfold_ms = train(make_model, make_batch, warpfold_ops, options)
    print("step   PyTorch  warpfold")
    for step, (theirs, ours) in enumerate(zip(expected, losses, strict=True)):
        print(f"{step:4}  {theirs:8.5f}  {ours:8.5f}")
    print(f"Quickest step on {options.device}: PyTorch {pytorch_ms:.1f} ms, warpfold {warpfold_ms:.1f} ms")
    # Rounding differences grow as training goes on, so only the first steps must agree.
    torch.testing.assert_close(losses[:10], expected[:10], rtol=1e-3, atol=0)


def train(make_model, make_batch, ops, options):
    torch.manual_seed(0)
    model, batch = make_model(ops).to(options.device), [array.to(options.device) for array in make_batch()]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    loss_of = torch.compile(model, fullgraph=True) if options.compile else model
    losses, seconds = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        ops.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())  # which waits for a GPU
        seconds.append(time.perf_counter() - start)
    return losses, min(seconds) * 1e3
