"""What an exported file is made of."""

import collections

import torch


def ops(program):
    """How often each ONNX operator stands in the file, branches and loop bodies included."""

    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return collections.Counter(walk(program.proto.graph))


def stored_bytes(program):
    inline = sum(len(tensor.raw_data) for tensor in program.proto.graph.initializer)
    return inline + sum(tensor.nbytes for tensor in program.weights.values())


def noise(*sizes, seed=0):
    return torch.randn(sizes, generator=torch.Generator().manual_seed(seed + sum(sizes)))
