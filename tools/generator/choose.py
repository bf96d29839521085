"""Draws a scenario from a seed: first the data, then one step after another that the model accepts."""

import copy
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tools.generator.data import Attribute, Declaration, Layout, Node, RecordType
from tools.generator.model import Model, Unspecified
from tools.generator.scenario import Access, Argument, Dialect, Directive, Form, Item, MapType, Scenario, Step

T = TypeVar("T")
STEPS = 14  # before the remaining exits
ATTEMPTS = 60  # to find one step of a kind
MOST_INTEGERS = 120
DIRECTIVES: dict[Directive, int] = {
    "target enter data": 7,
    "target data": 2,
    "target": 7,
    "target update": 3,
    "target exit data": 2,
    "use_device_addr": 1,
    "host": 3,
}


class Chooser:
    def __init__(self, seed: int, dialect: Dialect) -> None:
        self.random = random.Random(f"{dialect.language} {seed}")
        self.is_fortran = dialect.language == "fortran"
        self.type_count = 0
        while True:
            self.variables = self.choose_variables()
            self.layout = Layout(self.variables)
            self.model = Model(self.layout, dialect)
            if len(self.model.integers) <= MOST_INTEGERS:
                break
        self.steps: list[Step] = []

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def choose_variables(self) -> tuple[Declaration, ...]:
        """A nested record, perhaps another, and arrays in each kind of storage."""
        self.type_count = 0
        depths = [self.pick(1, 2, 2, 3), self.pick(0, 1), 0, 0, 0]
        self.random.shuffle(depths)
        return tuple(
            replace(self.declaration(f"v{number}", depth, 0 if depth else 3), static=self.chance(0.5))
            for number, depth in enumerate(depths, 1)
        )

    def declaration(self, name: str, depth: int, shortest: int) -> Declaration:
        attribute: Attribute = self.pick("", "pointer", "allocatable" if self.is_fortran else "pointer")
        lower = self.pick(1, 1, 0, -2, 5) if self.is_fortran else 0
        if not depth:
            length = self.pick(shortest, 3, 4, 6)
            rows = 2 if length and self.is_fortran and self.chance(0.2) else 0
            return Declaration(name, None, attribute, length, lower, rows)
        length = self.pick(0, 0, 2, 3)
        is_table = bool(length) and not self.is_fortran and self.chance(0.25)
        depths = [depth - 1] if is_table else [depth - 1, *[0] * self.pick(1, 2, 3)]
        self.random.shuffle(depths)
        members = tuple(self.declaration(f"m{number}", inner, 0) for number, inner in enumerate(depths, 1))
        if is_table:
            members = (replace(members[0], attribute="pointer"),)
        self.type_count += 1
        return Declaration(name, RecordType(f"t{self.type_count}", members, is_table), attribute, length, lower)

    def section(self, node: Node) -> range | None:
        if not node.length or self.chance(0.6):
            return None
        start = self.random.randrange(node.length)
        return range(start, self.random.randint(start + 1, node.length))

    def node(self, nodes: Sequence[Node]) -> Node:
        """Prefers one that is mapped, or whose parent is, so that deep copies grow and get used."""

        def is_mapped(node: Node | None) -> bool:
            return bool(node and any(mapping.values for mapping in self.model.mappings_of(node)))

        def weight(node: Node) -> float:
            if is_mapped(node):
                return 3
            if is_mapped(node.parent):
                return 12
            return 1 if node.parent else 3 if node.is_integer else 16

        return self.random.choices(nodes, [weight(node) for node in nodes])[0]

    def argument(self, node: Node) -> Argument | None:
        path = [part for part in node.path_from() if part.length or not part.is_integer]
        path = [part for part in path if not (part.declaration.record and part.declaration.record.is_typedef)]
        if not path or self.chance(0.6):
            return None
        actual = self.pick(*path)
        forms: list[Form] = ["explicit"]
        if self.is_fortran:
            forms.append("assumed shape" if actual.length else "class")
            if actual.attribute:
                forms.append("same attribute")
        return Argument(actual.designator, self.pick(*forms))

    def item(self, node: Node, map_types: Sequence[MapType]) -> Item:
        item = Item(node.designator, self.section(node), self.pick(*map_types))
        return replace(item, modifier=self.pick("always", "present")) if self.chance(0.15) else item

    def items(self, node: Node, scope: Sequence[Node], map_types: Sequence[MapType]) -> tuple[Item, ...]:
        """One item, perhaps with the allocations above it, or with others, in any order."""
        nodes = [node]
        if self.chance(0.4):
            nodes += [part for part in node.path_from()[:-1] if part in scope and part.allocation == part.designator]
        while self.chance(0.3):
            near = [other for other in scope if node.parent and other.parent is node.parent]
            nodes.append(self.node(near if near and self.chance(0.6) else scope))
        self.random.shuffle(nodes)
        return tuple(self.item(part, map_types) for part in nodes)

    def accesses(self, node: Node, section: range | None, kinds: Sequence[str]) -> tuple[Access, ...]:
        part = self.node([part for part in node.walk() if part.is_integer])
        section = section if part is node and section else self.section(part)
        value = self.random.randrange(10, 100) * 100
        return tuple(Access(part.designator, section, value if kind == "write" else None) for kind in kinds)

    def step(self, directive: Directive) -> Step:
        if directive == "target exit data":
            return self.exit()
        node = self.node(list(self.layout.nodes.values()))
        if directive == "host":
            return Step(directive, accesses=self.accesses(node, None, ["write"]))
        argument = None if directive == "target data" else self.argument(node)
        scope = list(self.layout.nodes[argument.actual].walk() if argument else self.layout.nodes.values())
        match directive:
            case "target enter data":
                items = self.items(node, scope, ["to", "to", "to", "to", "to", "alloc"])
                return Step(directive, items, (), argument, len(self.steps))
            case "target data":
                items = self.items(node, scope, ["to", "tofrom", "tofrom", "alloc"])
                return Step(directive, items, (), None, len(self.steps))
            case "target update":
                item = Item(node.designator, self.section(node), self.pick("to", "from"))
                return Step(directive, (item,), (), argument)
            case "use_device_addr":
                if not (node is scope[0] or not node.parent) or not node.is_integer:
                    raise Unspecified
                return Step(directive, (Item(node.designator),), (), argument)
        items = self.items(node, scope, ["to", "tofrom", "tofrom", "from", "alloc"]) if self.chance(0.5) else ()
        section = next((item.section for item in items if item.designator == node.designator), None)
        kinds = self.pick(["read", "write"], ["read", "write"], ["read"], ["write"])
        accesses = self.accesses(node, section, kinds)
        if self.chance(0.4):
            accesses += self.accesses(self.node(scope), None, ["read"])
        return Step(directive, items, accesses, argument)

    def exit(self) -> Step:
        if not self.model.open:
            raise Unspecified
        entry = self.pick(*self.model.open.values())
        if entry.directive == "target data":
            return replace(entry, directive="end target data")
        map_types: list[MapType] = ["from", "from", "from", "release", "delete"]
        items = tuple(replace(item, map_type=self.pick(*map_types), modifier="") for item in entry.items)
        return replace(entry, directive="target exit data", items=items)

    def add(self, directive: Directive) -> bool:
        for _ in range(ATTEMPTS):
            shared = {id(part): part for part in (self.layout, self.model.step, *self.model.open.values())}
            model = copy.deepcopy(self.model, shared)
            try:
                step = self.step(directive)
                model.apply(step)
            except Unspecified:
                continue
            self.model = model
            self.steps.append(step)
            return True
        return False


def choose(seed: int, dialect: Dialect) -> Scenario:
    chooser = Chooser(seed, dialect)
    for directive in chooser.random.choices(list(DIRECTIVES), list(DIRECTIVES.values()), k=STEPS):
        chooser.add(directive)
    while chooser.add("target exit data"):
        pass
    return Scenario(f"seed_{seed}", dialect, chooser.variables, tuple(chooser.steps), seed)
