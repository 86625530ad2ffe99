import collections

import onnxruntime
import pytest
import torch
from onnx import TensorProto, defs

from exporter.targets.onnxruntime import KERNELS
from symbolic import ONNX_TYPES, schemas
from tests.support.ops import check
from tests.support.opsets import NEWEST_OPSET

MISNAMED = {("Where", "B"), ("QuantizeLinear", "T2")}
"""Type variables by which a kernel means something else than the schema does."""
DTYPES = [
    dtype for dtype in ONNX_TYPES if dtype != torch.float16 and not (dtype.is_floating_point and dtype.itemsize == 1)
]


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="listing kernels crashes")
def test_the_tables_cover_what_the_runtime_lacks():
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    registered = collections.defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            registered[kernel.op_name].append(kernel)
    unlisted, opsets = set(), range(schemas.OPSETS.start, NEWEST_OPSET + 1)
    for op, opset in ((op, opset) for op in registered for opset in opsets if schemas.signature(op, opset)):
        schema = defs.get_schema(op, opset)
        # A kernel with no last version serves only the one that it starts at.
        spans = [(k, *k.version_range) for k in registered[op]]
        found = [
            k for k, first, last in spans if first == schema.since_version or first < schema.since_version <= last < 99
        ]
        if not found and not schema.deprecated and opset <= KERNELS.last_opset.get(op, opset):
            unlisted.add((op, opset))
        for variable in {formal.type_str for formal in schema.inputs}:
            present = {name for kernel in found for name in kernel.type_constraints.get(variable, ())}
            for dtype in set(DTYPES) & set(schemas.signature(op, opset).dtypes[variable]) if present else ():
                name = f"tensor({TensorProto.DataType.Name(ONNX_TYPES[dtype]).lower()})"
                if name not in present and KERNELS.runs(op, dtype) and (op, variable) not in MISNAMED:
                    unlisted.add((op, dtype))
    unlisted.discard(("Cos", torch.float64))  # a workaround makes it from Sin
    assert not unlisted, " ".join(sorted(f"{what}:{op}" for op, what in unlisted))


@pytest.mark.parametrize("dtype", ["bfloat16", "int16", "bool", "uint8"])
def test_a_wider_dtype_needs_no_note(dtype):
    program = check(lambda x, y: torch.where(x > y, x, y).amax(0).expand(2, -1), f"2, n:{dtype}", f"n:{dtype}")
    assert not program.notes
