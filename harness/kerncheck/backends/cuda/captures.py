"""Follows torch's captures of CUDA graphs, which expect memory pools that kerncheck's allocator lacks."""

import functools
import warnings
from contextlib import suppress

import torch

from kerncheck.backends.cuda.allocator import Allocator


class Captures:
    def __init__(self, allocator: Allocator) -> None:
        self.open: tuple[torch.cuda.CUDAGraph, torch.cuda.Stream] | None = None
        self._has_failed = False
        graphs = torch.cuda.CUDAGraph
        begin, end = graphs.capture_begin, graphs.capture_end

        @functools.wraps(begin)
        def capture_begin(graph: torch.cuda.CUDAGraph, *args: object, **kwargs: object) -> None:
            begin(graph, *args, **kwargs)  # type: ignore[arg-type]
            self.open = graph, torch.cuda.current_stream()
            allocator.allocate_for(graph)

        @functools.wraps(end)
        def capture_end(graph: torch.cuda.CUDAGraph) -> None:
            try:
                end(graph)
            except RuntimeError:
                self._has_failed = True
                raise
            finally:
                self.open = None
                allocator.allocate_for(None)

        graphs.capture_begin, graphs.capture_end = capture_begin, capture_end  # type: ignore[method-assign, assignment]

    def clean_up(self) -> None:
        """After a failed capture torch stays on its stream, and its generators refuse to work until another ends."""
        if self.open is not None:
            with suppress(RuntimeError), torch.cuda.stream(self.open[1]):
                self.open[0].capture_end()
        if self._has_failed:
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                torch.cuda.set_stream(torch.cuda.default_stream())
                with torch.cuda.graph(torch.cuda.CUDAGraph()):
                    pass
            self._has_failed = False
