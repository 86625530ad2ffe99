"""TorchScript modules and functions, turned back into Python so that the tracer treats them as any other model.

Only tracing runs that Python. A file is verified against the TorchScript itself.
"""

from exporter.torchscript.boundary import signature_of
from exporter.torchscript.modules import as_python, require_forward, unchanged, with_owner

__all__ = ["as_python", "require_forward", "signature_of", "unchanged", "with_owner"]
