"""What a generated test does, in no particular language."""

from dataclasses import dataclass
from typing import Literal

from tools.generator.data import Declaration, Designator

Language = Literal["c", "fortran"]
MapType = Literal["to", "from", "tofrom", "alloc", "release", "delete"]
Directive = Literal[
    "target",
    "target data",
    "end target data",
    "target enter data",
    "target exit data",
    "target update",
    "use_device_addr",
    "host",  # no directive: the host writes
]
# How Fortran declares a dummy argument. In C each is a pointer.
Form = Literal["explicit", "assumed shape", "class", "same attribute"]


@dataclass(frozen=True)
class Dialect:
    language: Language
    release: int  # of Clang or Flang


@dataclass(frozen=True)
class Item:
    designator: Designator
    section: range | None = None
    map_type: MapType = "tofrom"
    modifier: Literal["", "always", "present"] = ""


@dataclass(frozen=True)
class Access:
    """Sums some integers or, with a value, sets them to it plus their index."""

    designator: Designator
    section: range | None
    value: int | None


@dataclass(frozen=True)
class Argument:
    actual: Designator
    form: Form


@dataclass(frozen=True)
class Step:
    directive: Directive
    items: tuple[Item, ...] = ()
    accesses: tuple[Access, ...] = ()
    # With one, the step is in a procedure, and names everything through the dummy argument.
    argument: Argument | None = None
    # The same for an entry and its exit.
    pair: int | None = None

    @property
    def designators(self) -> list[Designator]:
        return [item.designator for item in self.items] + [access.designator for access in self.accesses]


@dataclass(frozen=True)
class Scenario:
    name: str
    dialect: Dialect
    variables: tuple[Declaration, ...]
    steps: tuple[Step, ...]
    shuffle: int  # seeds the order of allocation
