"""A program's variables, and where their parts lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Attribute = Literal["", "pointer", "allocatable"]
# A variable's name, then names of members and indices of elements, which count from 0.
Designator = tuple[str | int, ...]


@dataclass(frozen=True)
class Declaration:
    """The declaration of a variable or a member."""

    name: str
    record: "RecordType | None" = None  # None: integers
    attribute: Attribute = ""
    length: int = 0  # of the last dimension; 0 for a scalar
    lower: int = 0  # its lower bound
    rows: int = 0  # the length of a first dimension, if there are two
    static: bool = False  # in a module, or at file scope


@dataclass(frozen=True)
class RecordType:
    name: str
    members: tuple[Declaration, ...]
    # In C it is written as a typedef of its only member, a pointer. An array of these is a table of pointers.
    is_typedef: bool = False


@dataclass(eq=False)
class Node:
    """A variable or a part of one. For a pointer or an allocatable, it is the target.

    Each integer and each pointer has an address. Those of one allocation are consecutive.
    """

    designator: Designator
    declaration: Declaration
    parent: "Node | None"
    allocation: Designator
    addresses: range = range(0)
    pointer: int | None = None  # the address of the member that points here
    children: list["Node"] = field(default_factory=list)

    @property
    def is_element(self) -> bool:
        return isinstance(self.designator[-1], int)

    @property
    def attribute(self) -> Attribute:
        return "" if self.is_element else self.declaration.attribute

    @property
    def length(self) -> int:
        return 0 if self.is_element else self.declaration.length

    @property
    def is_integer(self) -> bool:
        return self.declaration.record is None

    def section(self, elements: range | None) -> range:
        """The addresses of some elements, or of all."""
        if elements is None:
            return self.addresses
        size = len(self.addresses) // self.length
        return self.addresses[elements.start * size : elements.stop * size]

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def path_from(self, base: "Node | None" = None) -> list["Node"]:
        """The nodes from `base`, or from the variable, down to this one."""
        return [self] if self is base or not self.parent else [*self.parent.path_from(base), self]


class Layout:
    ALLOCATION_SIZE = 10_000

    def __init__(self, variables: Sequence[Declaration]) -> None:
        self._ends: dict[Designator, int] = {}
        self.variables = [self._place((variable.name,), variable, None) for variable in variables]
        self.nodes = {node.designator: node for variable in self.variables for node in variable.walk()}
        self.integers = [node for node in self.nodes.values() if node.is_integer]

    def _place(self, designator: Designator, declaration: Declaration, parent: Node | None) -> Node:
        node = Node(designator, declaration, parent, designator)
        if parent and not node.attribute:
            node.allocation = parent.allocation
        else:
            self._ends[designator] = len(self._ends) * self.ALLOCATION_SIZE
            if parent:
                node.pointer = self._ends[parent.allocation]
                self._ends[parent.allocation] += 1
        start = self._ends[node.allocation]
        if not declaration.record:
            self._ends[node.allocation] += max(1, declaration.length) * max(1, declaration.rows)
        elif node.length:
            node.children = [self._place((*designator, index), declaration, node) for index in range(node.length)]
        else:
            members = declaration.record.members
            node.children = [self._place((*designator, member.name), member, node) for member in members]
        node.addresses = range(start, self._ends[node.allocation])
        return node


def record_types(declarations: Sequence[Declaration]) -> list[RecordType]:
    """Each comes after those that it needs."""
    types: list[RecordType] = []
    for declaration in declarations:
        if declaration.record:
            types += [*record_types(declaration.record.members), declaration.record]
    return list(dict.fromkeys(types))
