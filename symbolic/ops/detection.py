"""The operators of torchvision that ONNX has too."""

from __future__ import annotations

import numpy
import torch

from shape_inference import Number
from symbolic.builder import INT64_MAX, Builder
from symbolic.registry import symbolic
from symbolic.values import Unsupported, Value


@symbolic("torchvision::nms")
def nms(g: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    if threshold < 0:
        raise Unsupported("the IoU threshold is negative")
    limit = numpy.float32(min(threshold, 1))
    if float(limit) > threshold:  # torchvision compares with the unrounded threshold
        limit = numpy.nextafter(limit, numpy.float32(0))
    # A box whose corners are swapped overlaps nothing in torchvision, whereas ONNX swaps them back.
    boxes = g.Max(boxes, g.Gather(boxes, [0, 1, 0, 1], axis=1))
    batch = g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1])
    return g.Gather(g.NonMaxSuppression(*batch, [INT64_MAX], [float(limit)]), 2, axis=1)


@symbolic("torchvision::roi_align")
def roi_align(
    g: Builder, x: Value, rois: Value, scale: Number, height: int, width: int, samples: int, aligned: bool
) -> Value:
    return g.RoiAlign(
        x,
        g.Mul(g.Slice(g.cast(rois, x.dtype), [1], [5], [1]), scale),
        g.cast(g.Gather(rois, 0, axis=1), torch.int64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
    )
