"""Finds a form's definition, and links handlers with the runtime that they call."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import numpy as np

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
def emulator_digest() -> str:
    """Of the code that generates code, so that nothing which another version has cached is used."""
    sources = [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(launch.__file__)]
    return compile_cache.digest(b"".join(file.read_bytes() for file in sources) + np.__version__.encode())


@cache
def _link_runtime() -> None:
    """Translating takes a fifth of a second, which each worker would spend, so the text is kept."""
    text = compile_cache.kept(emulator_digest(), lambda: translate(_EXPORTED))
    jit.load({symbol(scheduler.run): text}, optimize=True)


def link(modules: Mapping[str, str]) -> None:
    """Takes each handler's LLVM text by its name."""
    _link_runtime()
    jit.load(modules)
