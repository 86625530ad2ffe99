"""Tells when a number is read only for an error, a warning, a log or a `print`, and so need not be pinned."""

from __future__ import annotations

import io
import logging
import pprint
import warnings
from types import FrameType

from exporter.python import bytecode, frames
from exporter.tracer.core.catching import Catching
from shape_inference import torch_private

_REPORTERS = (
    *(print, pprint.pprint, warnings.warn),
    *(logging.debug, logging.info, logging.warning, logging.error, logging.critical, logging.log),
)


def is_reporter(function: object) -> bool:
    """Whether this function only shows its arguments to a person."""
    is_logger_method = isinstance(getattr(function, "__self__", None), logging.Logger | logging.LoggerAdapter)
    return is_logger_method or any(function is each for each in _REPORTERS)


def _may_read_back(root_frame: FrameType) -> bool:
    """Whether the model has a buffer at hand, to which it may be printing."""
    variables = (each for frame in frames.foreign_callers(root_frame) for each in frame.f_locals.values())
    return io.StringIO in map(type, variables)


def is_for_caught_error(root_frame: FrameType, catching: Catching) -> bool:
    """Whether the text that is being written is that of an error which the model catches, and so may read."""
    frame = frames.innermost(root_frame)
    raised = None if frame is None else bytecode.about_to_raise(frame)
    return raised is not None and catching.is_caught(raised)


def is_for_message(root_frame: FrameType, catching: Catching, *, is_text: bool) -> bool:
    """Whether that holds of the number which is being read: as text, or otherwise as a plain number."""
    frame = frames.innermost(root_frame)
    if frame is None:
        return False
    if raised := bytecode.about_to_raise(frame):
        return is_text or not catching.is_caught(raised)
    if any(caller.f_globals is vars(logging) for caller in frames.callers(frame)):
        return True
    callee = bytecode.called_for_effect(frame)
    if callee is print and _may_read_back(root_frame):
        return False
    return is_reporter(callee) or (is_text and any(callee is each for each in torch_private.ASSERTIONS))
