"""The errors that users catch."""


class ExportError(Exception):
    """Base of all our errors."""


class UsageError(ExportError):
    """An argument, flag or file is missing, malformed or ambiguous."""


class UnsupportedError(ExportError):
    """The model does something that cannot be written as ONNX."""


class ParityError(ExportError):
    """The file and the PyTorch model disagree."""
