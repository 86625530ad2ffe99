"""Normalisation and embedding."""

from __future__ import annotations

from shape_inference.generic_rules import same_shape
from shape_inference.registry import InferredShape, shape_rule
from shape_inference.types import AnyShape, Shape, Unranked

shape_rule("batch_norm layer_norm group_norm rms_norm embedding_renorm")(same_shape)


@shape_rule("embedding")
def embedding(weight: Shape, indices: AnyShape) -> InferredShape:
    return Unranked(indices.rank + 1) if isinstance(indices, Unranked) else (*indices, *weight[1:])
