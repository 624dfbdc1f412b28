"""warpfold's ops as PyTorch sees them. Importing this registers each one as `torch.ops.warpfold.NAME`."""

from warpfold.torch_ops.operators import register_all

register_all()
