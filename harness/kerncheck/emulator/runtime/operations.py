"""Asynchronous operations, and the groups in which they are waited for. Each is a fact: see `order`."""

from kerncheck.emulator.runtime.order import join, new_fact
from kerncheck.emulator.runtime.state import Groups, LaunchState, Warp


def begin(machine: LaunchState, implied: int) -> int:
    """Returns a new operation, whose end implies another fact. It is 0 if the launch is not checked."""
    if not machine.checking:
        return 0
    machine.has_operations = 1
    return new_fact(machine, implied, 0)


def current(machine: LaunchState, groups: Groups) -> int:
    if not groups.open:
        groups.open = begin(machine, 0)
    return groups.open


def close_group(machine: LaunchState, groups: Groups) -> None:
    if machine.checking:
        machine.has_operations = 1
        groups.committed = new_fact(machine, groups.committed, join(machine, groups.open, groups.implied))
        groups.open = groups.implied = 0


def await_groups(warp: Warp, groups: Groups, pending: int) -> None:
    """Orders all but the `pending` latest groups before the warp."""
    group = groups.committed
    while group and pending:
        group = warp.machine.facts[group].left
        pending -= 1
    warp.acquired = join(warp.machine, warp.acquired, group)
