"""Where in the user's program an op was called."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType

import torch

from kerncheck.errors import display_path

_PACKAGE = Path(__file__).parents[1]
_OURS = (f"{Path(torch.__file__).parent}/", f"{_PACKAGE / 'capturing'}/", str(_PACKAGE / "module.py"))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


@dataclass(frozen=True, slots=True)
class Run:
    """One execution of an autograd node. Those of several threads, or of nested passes, interleave."""

    task: int
    node: int
    builds_a_graph: bool = field(compare=False)  # which may keep the node's temporaries alive


@dataclass(frozen=True, slots=True)
class Place:
    """For an op of the backward pass, `node` is autograd's, and the rest is where its forward op was called."""

    file: str = ""
    line: int = 0
    layer: torch.nn.Module | None = None
    model: torch.nn.Module | None = None
    node: str | None = None
    run: Run | None = None

    def __str__(self) -> str:
        parts = [self.node] if self.node else []
        if self.layer is not None and self.model is not None:
            name = next((name for name, each in self.model.named_modules() if each is self.layer), "")
            parts.append(f"{type(self.layer).__name__} {name!r}" if name else type(self.layer).__name__)
        if self.file:
            parts.append(f"{display_path(Path(self.file))}:{self.line}")
        return ", ".join(parts)


class Places:
    def __init__(self) -> None:
        self._forward: dict[int, Place] = {}  # by the number of the autograd node that the op made

    def here(self) -> Place:
        node = torch._C._current_autograd_node()
        if node is not None:
            run = Run(torch._C._current_graph_task_id(), node._sequence_nr(), torch.is_grad_enabled())
            return replace(self._forward.get(run.node, Place()), node=node.name(), run=run)
        place = _caller()
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place


def _caller() -> Place:
    frame: FrameType | None = sys._getframe()
    file, line, calls = "", 0, []
    while frame is not None:
        code = frame.f_code
        if code is _MODULE_CALL:
            calls.append(frame)
        elif not file and not code.co_filename.startswith(_OURS):
            file, line = code.co_filename, frame.f_lineno
        frame = frame.f_back
    return Place(file, line, calls[0].f_locals["self"], calls[-1].f_locals["self"]) if calls else Place(file, line)
