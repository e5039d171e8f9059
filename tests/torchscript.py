"""The latest torch hides TorchScript, but the releases that serve a V100 still offer it."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["freeze", "script", "trace"]
