"""Reading TorchScript's graphs: what a function calls, where each node came from, and where its values go."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

import torch

from exporter.ir.graph import Origin
from shape_inference import torch_private

MODULE_CALL = "exporter::call_module"
"""Stands for a call of a submodule's method, which stays a call so that nodes keep their module's path."""
CALL_SITE = "exporter::call_site"
"""Marks the line that calls the inlined function after it."""

_SCRIPTED_LINE = re.compile(r'^ *File "(.+)", line ([1-9]\d*)', re.MULTILINE)
_TRACED_LINE = re.compile(r"^(.+)\((\d+)\): ", re.MULTILINE)
_IN_TORCH = re.compile(r"[/\\]torch[/\\]|^<string>$")
_MESSAGE_READERS = ("prim::RaiseException", "prim::Print", "aten::warn")
_TEXT_BUILDERS = ("aten::add", "aten::format")


def nodes_in(block: torch.Graph | torch.Block) -> Iterator[torch.Node]:
    """All nodes, those of branches and loops included."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes_in(inner)


def inlined(original: torch.Graph, module_types: Container[str]) -> torch.Graph:
    """A copy of the graph with every call written out, except the calls of modules of these types."""
    graph = original.copy()
    for node in [node for node in nodes_in(graph) if node.kind() in ("prim::CallMethod", "prim::CallFunction")]:
        if node.kind() == "prim::CallMethod" and node.inputsAt(0).type().annotation_str in module_types:
            call = graph.create(MODULE_CALL, list(node.inputs()), 1).s_("name", node.s("name"))
            call.insertBefore(node).copyMetadata(node)
            call.output().setType(node.output().type())
            node.replaceAllUsesWith(call)
            node.destroy()
        else:
            graph.create(CALL_SITE, [], 0).insertBefore(node).copyMetadata(node)
    torch_private.inline_script_calls(graph)
    return graph


def origin_of(node: torch.Node) -> Origin | None:
    """The line that a node was scripted or traced from: the innermost outside PyTorch, if one was recorded."""
    text = str(node.sourceRange())
    found = _SCRIPTED_LINE.findall(text)[:1] or _TRACED_LINE.findall(text)
    origins = [Origin("", file, int(line)) for file, line in found]
    return next((origin for origin in origins if not is_in_torch(origin)), origins[0] if origins else None)


def is_in_torch(origin: Origin) -> bool:
    return not origin.file or _IN_TORCH.search(origin.file) is not None


def always_raises(block: torch.Block) -> bool:
    return any(
        node.kind() == "prim::RaiseException" or (node.kind() == "prim::If" and all(map(always_raises, node.blocks())))
        for node in block.nodes()
    )


def is_only_a_message(text: torch.Value) -> bool:
    """Whether a string goes nowhere but into errors, warnings and `print`."""
    users = [use.user for use in text.uses()]
    return all(
        user.kind() in _MESSAGE_READERS or (user.kind() in _TEXT_BUILDERS and is_only_a_message(user.output()))
        for user in users
    )


def maybe_unset(graph: torch.Graph) -> set[int]:
    """The numbers of the values, other than bools, that hold nothing on some path.

    TorchScript has no `break` or early `return`. It passes flags on instead, with values that only a flag makes valid.
    """
    unset: set[int] = set()
    copies: list[tuple[torch.Value, torch.Value]] = []
    for node in nodes_in(graph):
        if node.kind() == "prim::Uninitialized" and not is_bool(node.output()):
            unset.add(node.output().unique())
        elif node.kind() == "prim::If":
            for block in node.blocks():
                if not always_raises(block):
                    copies += zip(block.outputs(), node.outputs())
        elif node.kind() == "prim::Loop":
            (body,) = node.blocks()
            carried = list(body.inputs())[1:]
            copies += zip(list(node.inputs())[2:], carried)
            copies += zip(list(body.outputs())[1:], carried)
            copies += zip(carried, node.outputs())
    pairs = [(source.unique(), target.unique()) for source, target in copies]
    while more := {target for source, target in pairs if source in unset} - unset:
        unset |= more
    return unset


def is_bool(value: torch.Value) -> bool:
    return value.type().kind() == "BoolType"


def is_constant(value: torch.Value, expected: object) -> bool:
    return value.node().kind() == "prim::Constant" and value.toIValue() == expected


def makes_owner(node: torch.Node) -> bool:
    """Whether the object whose attribute a node sets was made in the same graph."""
    return node.inputsAt(0).node().kind() == "prim::CreateObject"
