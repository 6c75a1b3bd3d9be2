"""Finds a form's definition, and links handlers with the runtime that they call."""

from collections.abc import Iterable
from functools import cache

# Each of these registers its definitions.
from kerncheck.emulator.isa import arithmetic, atomics, bitwise, control, convert, floating, matrices, memory, moves  # noqa: F401
from kerncheck.emulator.isa.builder import DEFINITIONS, Builder, Form, Handler, UnknownForm
from kerncheck.emulator.native import jit
from kerncheck.emulator.native.translate import symbol, translate
from kerncheck.emulator.runtime import access, copies, mbarriers, order, proxies, scheduler, support

_EXPORTED = (
    scheduler.run,
    support.release_memory,
    support.note_lanes,
    support.misuse,
    access.access,
    access.read_only,
    mbarriers.update,
    mbarriers.end_bulk_copy,
    proxies.fence,
    order.leave_out,
    order.acquire,
    order.fence,
    order.sync_lanes,
    copies.fetch,
    copies.deliver,
    copies.deliver_in_bulk,
    copies.track,
    copies.land,
    copies.commit,
    copies.await_copies,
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
    jit.load({symbol(scheduler.run): translate(_EXPORTED)}, optimize=True)


def link(handlers: Iterable[Handler]) -> None:
    _link_runtime()
    jit.load({handler.name: handler.module for handler in handlers})
