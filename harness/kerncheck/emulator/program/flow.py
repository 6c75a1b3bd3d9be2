"""Orders the basic blocks so that lanes which part at a branch meet again as early as they can.

The scheduler always runs the lanes that are furthest behind. So each block must come after those that lead to it, and a
loop's blocks must stand together, before all that follows the loop.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kerncheck.emulator.program.ops import BasicBlock


@dataclass(frozen=True)
class Flow:
    blocks: list[BasicBlock]
    loops: list[list[BasicBlock]]  # each with its head first, and with the loops inside it


def _reachable(entry: BasicBlock) -> list[BasicBlock]:
    found, seen = [entry], {entry}
    for block in found:
        fresh = [successor for successor in dict.fromkeys(block.successors) if successor not in seen]
        seen.update(fresh)
        found += fresh
    return found


def _merge_chains(entry: BasicBlock) -> None:
    blocks = _reachable(entry)
    entrances = Counter(successor for block in blocks for successor in block.successors)
    merged = set()
    for block in blocks:
        while block not in merged and len(block.successors) == 1 and entrances[only := block.successors[0]] == 1:
            block.ops[-1:], block.successors = only.ops, only.successors
            merged.add(only)


def _components(roots: list[BasicBlock], inside: set[BasicBlock]) -> Iterator[list[BasicBlock]]:
    """Tarjan's strongly connected components, last first, each with the block by which it was entered first."""
    number: dict[BasicBlock, int] = {}
    low: dict[BasicBlock, int] = {}
    open_blocks: list[BasicBlock] = []
    path: list[tuple[BasicBlock | None, Iterator[BasicBlock]]] = [(None, iter(roots))]
    while path:
        block, successors = path[-1]
        child = next((each for each in successors if each in inside and each not in number), None)
        if child:
            number[child] = low[child] = len(open_blocks)
            open_blocks.append(child)
            path.append((child, iter(child.successors)))
            continue
        path.pop()
        if block:
            low[block] = min([low[block], *(low[each] for each in block.successors if each in low)])
            if low[block] == number[block]:
                component = open_blocks[number[block] :]
                del open_blocks[number[block] :]
                for member in component:
                    del low[member]
                yield component


def arrange(entry: BasicBlock) -> Flow:
    _merge_chains(entry)
    flow = Flow([], [])
    pending = list(_components([entry], set(_reachable(entry))))
    while pending:
        head, *body = component = pending.pop()
        flow.blocks.append(head)
        if body or head in head.successors:
            flow.loops.append(component)
            pending += _components(head.successors, set(body))
    return flow
