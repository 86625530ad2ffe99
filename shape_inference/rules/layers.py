"""Normalisation and embedding."""

from __future__ import annotations

from typing import Any

from shape_inference.registry import shape_rule
from shape_inference.rules.elementwise import same_shape
from shape_inference.types import Shape, Unranked

shape_rule("batch_norm layer_norm group_norm rms_norm embedding_renorm")(same_shape)


@shape_rule("embedding")
def embedding(weight: Shape, indices: Any) -> Any:
    return Unranked(indices.rank + 1) if isinstance(indices, Unranked) else (*indices, *weight[1:])
