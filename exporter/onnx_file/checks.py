"""How a file marks a check. ONNX has no assertion, so a check is a node that fails, and its name is the message."""

CHECK_PREFIX = "check failed"
ALL_PASSED = "all checks passed"
"""The name of the node that tells a runtime which goes on after a failed check whether it has."""


def check_name(message: str) -> str:
    """The name of the node that fails with this message."""
    return f"{CHECK_PREFIX}: {message}"


def is_check_name(name: str) -> bool:
    return name.startswith(CHECK_PREFIX)
