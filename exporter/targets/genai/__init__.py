"""The step of a decoder in the form that onnxruntime-genai runs.

That runtime passes one buffer of the greatest length as both the past and the present of a layer. Only the sum of
each row of `attention_mask` says how much of it is filled, so nothing but `GroupQueryAttention` may touch it.
"""

from exporter.targets.genai.attention import pack_attention_inputs
from exporter.targets.genai.cache import NAME, NO_PADDING, refuse, write_cache_in_place
from exporter.targets.genai.padding import unpadded
from exporter.targets.genai.workarounds import WORKAROUNDS

__all__ = ["NAME", "NO_PADDING", "WORKAROUNDS", "pack_attention_inputs", "refuse", "unpadded", "write_cache_in_place"]
