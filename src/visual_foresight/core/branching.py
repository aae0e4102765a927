"""Work that only some envs need, and that is skipped when none does: in torch, and in an ONNX graph too."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from visual_foresight.core.frames import per_env

Tree = TypeVar("Tree")

DOMAIN, BRANCH = "visual_foresight", "Branch"


def if_any(flags: Tensor, work: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`work()` if any flag is set. For an env whose flag is not set, it must give what `otherwise` holds."""
    if not torch.onnx.is_in_onnx_export():
        return work() if flags.any() else otherwise
    usual, shape = pytree.tree_flatten(otherwise)
    chosen = _Branch.apply(flags.any(), *pytree.tree_leaves(work()), *usual)  # type: ignore[no-untyped-call]
    return cast(Tree, pytree.tree_unflatten([chosen] if isinstance(chosen, Tensor) else chosen, shape))


def only_for(flags: Tensor, work: Callable[..., Tree], inputs: tuple[Any, ...], otherwise: Tree) -> Tree:
    """`work(*inputs)` for the envs marked in `flags`, and `otherwise` for the rest. Each tensor has a row for each."""

    def merged() -> Any:
        if torch.onnx.is_in_onnx_export():
            return pytree.tree_map(partial(per_env, flags), work(*inputs), otherwise)
        if flags.all():
            return work(*inputs)
        rows = flags.nonzero()[:, 0]
        found = work(*pytree.tree_map(lambda each: each[rows], inputs))
        return pytree.tree_map(lambda old, new: old.index_copy(0, rows, new), otherwise, found)

    return if_any(flags, merged, otherwise)


class _Branch(torch.autograd.Function):
    """Marks a choice in a trace. Its inputs are a flag, the values if it is set, and the values if it is not."""

    @staticmethod
    def forward(_: Any, flag: Tensor, *values: Tensor) -> Any:
        copies = tuple(each.clone() for each in values[: len(values) // 2])
        return copies if len(copies) > 1 else copies[0]

    @staticmethod
    def symbolic(graph: Any, flag: Any, *values: Any) -> Any:
        count = len(values) // 2
        outputs = graph.op(f"{DOMAIN}::{BRANCH}", flag, *values, outputs=count)
        for output, like in zip(outputs if count > 1 else [outputs], values[count:], strict=True):
            output.setType(like.type())
        return outputs


def with_branches(data: bytes) -> bytes:
    """Turn each marked choice of a traced model into an `If` that holds the nodes which nothing else needs."""
    import onnx
    from onnx import helper

    model = onnx.load_from_string(data)
    nodes = dict(enumerate(model.graph.node))
    maker = {name: place for place, node in nodes.items() for name in node.output}
    reads = {place: list(node.input) for place, node in nodes.items()}

    def needed(names: Iterable[str]) -> set[int]:
        found, waiting = set[int](), list(names)
        while waiting:
            if (place := maker.get(waiting.pop())) in nodes and place not in found:
                found.add(place)
                waiting += reads[place]
        return found

    def branch(name: str, body: list[Any], values: list[str]) -> Any:
        ends = [helper.make_node("Identity", [value], [f"{name}.{index}"]) for index, value in enumerate(values)]
        return helper.make_graph(body + ends, name, [], [onnx.ValueInfoProto(name=end.output[0]) for end in ends])

    for place, mark in [(place, node) for place, node in nodes.items() if node.domain == DOMAIN]:
        flag, *values = mark.input
        done, usual = values[: len(mark.output)], values[len(mark.output) :]
        reads[place] = [flag, *usual]
        inside = sorted(needed(done) - needed(each.name for each in model.graph.output))
        reads[place] += [*done, *(name for each in inside for name in reads[each])]
        nodes[place] = helper.make_node(
            "If",
            [flag],
            mark.output,
            then_branch=branch(f"then{place}", [nodes.pop(each) for each in inside], done),
            else_branch=branch(f"else{place}", [], usual),
        )
    graph = model.graph
    rebuilt = helper.make_graph(list(nodes.values()), graph.name, graph.input, graph.output, graph.initializer)
    standard = [each for each in model.opset_import if each.domain != DOMAIN]
    return bytes(helper.make_model(rebuilt, opset_imports=standard, ir_version=model.ir_version).SerializeToString())
