"""What operators do to NaN, to infinity and to small errors, by their names. One that is not listed may do anything."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


WEIGHT_LAYERS = _names(
    "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm lstm gru rnn_tanh "
    "rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"
)
PRODUCTS = _names("matmul mm bmm mv addmm baddbmm addmv einsum _grouped_mm grouped_mm_fallback")
"""Weight layers too, where an operand is a constant."""
NORMS = _names("layer_norm rms_norm group_norm skip_norm")
ATTENTION = _names("scaled_dot_product_attention attention")
"""The mask comes after the first three arguments, and its -inf does not reach the result."""

LINEAR = _names(
    "alias _to_copy copy reshape flatten permute transpose unsqueeze squeeze expand expand_as repeat select slice "
    "narrow split_with_sizes cat stack flip roll diagonal unfold tril triu pad constant_pad_nd pixel_shuffle im2col "
    "col2im index index_select gather take embedding slice_scatter select_scatter index_put scatter scatter_add where "
    "masked_fill full scalar_tensor arange add sub rsub mul neg abs square sum mean cumsum rotary grid_sampler "
    "grid_sampler_2d grid_sampler_3d roi_align relu relu6 leaky_relu prelu elu celu gelu silu mish hardswish hardtanh "
    "clamp clamp_min clamp_max maximum minimum amax amin max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d "
    "avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
    "upsample_trilinear3d upsample_bicubic2d tanh sin erf linalg_vector_norm"
)
"""Finite for finite operands, with an error of about the operands' own."""
FLAT = _names(
    "sigmoid hardsigmoid softplus log_sigmoid softmax _softmax log_softmax _log_softmax logsumexp cos "
    "quantize dequantize dynamic_grid"
)
"""Finite for finite operands, and not changed in any digit by an error of 1e-7 in a small one."""
STEPPED = _names(
    "floor ceil round trunc sign topk sort max min kthvalue adaptive_max_pool1d adaptive_max_pool2d "
    "adaptive_max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices"
)
"""Finite for finite operands, but the least error may change a result."""
COMPARISONS = _names("lt le gt ge")
TESTS = _names("isnan isinf isfinite")

NEVER_NEGATIVE = _names("abs square relu relu6 sigmoid softplus exp softmax _softmax linalg_vector_norm")
SIGN_KEEPING = _names("alias _to_copy reshape unsqueeze squeeze expand expand_as permute transpose sqrt mean")
"""Positive where the first operand is."""
