"""Finds a form's definition, and links handlers with the runtime that they call."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from kerncheck import launch
from kerncheck.compile import cache as compile_cache

# Each of these registers its definitions.
from kerncheck.emulator.isa import arithmetic, bitwise, bulk, control, convert, floating, moves, warpgroups  # noqa: F401
from kerncheck.emulator.isa.builder import DEFINITIONS, Builder, Form, Handler, UnknownForm
from kerncheck.emulator.native import jit
from kerncheck.emulator.native.translate import symbol, translate
from kerncheck.emulator.runtime import (
    access,
    clusters,
    copies,
    mbarriers,
    order,
    probes,
    proxies,
    scheduler,
    support,
)
from kerncheck.emulator.runtime import bulk as bulk_runtime
from kerncheck.emulator.runtime import warpgroups as warpgroup_runtime

_EXPORTED: tuple[Callable[..., object], ...] = (
    scheduler.run,
    *(support.release_memory, support.note_lanes, support.misuse),
    access.access,
    *(mbarriers.set_up, mbarriers.update, mbarriers.update_after_copies, mbarriers.end_wait),
    proxies.fence,
    probes.inspect,
    *(order.leave_out, order.acquire, order.fence, order.sync_lanes),
    *(copies.fetch, copies.deliver, copies.commit, copies.await_copies),
    *(clusters.arrive_in_cluster, clusters.wait_in_cluster),
    *(bulk_runtime.name_end, bulk_runtime.copy_bytes, bulk_runtime.copy_boxes, bulk_runtime.store_and_signal),
    *(bulk_runtime.commit_stores, bulk_runtime.await_stores),
    *(warpgroup_runtime.gather, warpgroup_runtime.fence_products, warpgroup_runtime.commit_products),
    *(warpgroup_runtime.have_committed, warpgroup_runtime.await_products, warpgroup_runtime.take_registers),
    *warpgroups.WATCHERS.values(),
)


@cache
def handler_for(form: Form) -> Handler:
    """Raises `UnknownForm` unless the opcode, every modifier and every operand is understood."""
    builder = Builder(form)
    if builder.name not in DEFINITIONS:
        raise UnknownForm
    DEFINITIONS[builder.name](builder)
    return builder.finish()


@cache
def _link_runtime() -> None:
    """Translating takes a fifth of a second, which each worker would spend, so the text is kept by its sources."""
    folder = Path(scheduler.__file__).parents[1]
    sources = [*sorted(folder.glob("runtime/*.py")), *sorted(folder.glob("native/*.py")), Path(launch.__file__)]
    key = ([compile_cache.digest(file.read_bytes()) for file in sources], [*map(symbol, _EXPORTED)])
    _, text = compile_cache.fetch(key, lambda: ({}, translate(_EXPORTED).encode()))
    jit.load({symbol(scheduler.run): text.read_text(encoding="utf-8")}, optimize=True)


def link(handlers: Iterable[Handler]) -> None:
    _link_runtime()
    jit.load({handler.name: handler.module for handler in handlers})
