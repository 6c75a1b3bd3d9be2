"""The pointers and scalars that a launch must give, those in structs too, each with its name in the case."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from kerncheck.drafting.declarations import split
from kerncheck.drafting.draft import free_name, scalar
from kerncheck.drafting.instance import Instance
from kerncheck.drafting.signature import Type, Variable


@dataclass(frozen=True)
class Slot:
    name: str
    spelled: str  # in the source, with `params.rows` as `params__rows`
    type: Type
    members: tuple["Slot", ...] | None = None  # of a struct

    @property
    def is_tensor(self) -> bool:
        return self.type.pointers == 1

    def leaves(self) -> Iterator["Slot"]:
        if self.members is None:
            yield self
        for member in self.members or ():
            yield from member.leaves()

    def argument(self, is_member: bool = False) -> str:
        """As it stands in `args`."""
        if self.members is not None:
            return f"{{struct: [{', '.join(each.argument(True) for each in self.members) or '{uint8: 0}'}]}}"
        if self.type.pointers:
            return scalar(self.name) if self.is_tensor else "null"
        return f"{{{self.type.dtype or 'int32'}: {self.name}}}" if is_member else self.name


def slots_of(instance: Instance, taken: Collection[str]) -> list[Slot]:
    """One for each of the kernel's parameters."""
    code, names = instance.kernel.code, set(taken)
    parts = [part for part in split(code, instance.kernel.parameters) if code.texts(part) != ["void"]]
    return [_slot(each, "", names) for part in parts for each in instance.reader.variables(code, part)]


def _slot(variable: Variable, within: str, names: set[str]) -> Slot:
    own, spelled = variable.type, f"{within}__{variable.name}" if within else variable.name
    members = own.members
    if own.lanes > 1:
        members = tuple(Variable(lane, Type(own.spelling, own.dtype)) for lane in "xyzw"[: own.lanes])
    if members is not None and not own.pointers:
        return Slot("", spelled, own, tuple(_slot(member, spelled, names) for member in members))
    is_vague = variable.name.isdecimal() or variable.name in names or variable.name in ("data", "ptr")
    name = free_name("_".join(spelled.split("__")[-2:]) if is_vague else variable.name, names)
    names.add(name)
    return Slot(name, spelled, own)
