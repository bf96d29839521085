"""What the C and the Fortran form of a scenario have in common."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from tools.generator.data import Layout, Node
from tools.generator.model import Expectation, Model
from tools.generator.scenario import Access, Item, Scenario, Step

DUMMY = "x"


def indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def commas(parts: Iterable[object]) -> str:
    return ", ".join(map(str, parts))


class Writer(ABC):
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.layout = scenario, Layout(scenario.variables)
        self.step = Step("host")  # the one being written
        self.procedures: list[str] = []

    @property
    def base(self) -> Node | None:
        return self.layout.nodes[self.step.argument.actual] if self.step.argument else None

    def allocations(self) -> Iterator[Node]:
        """Shuffled, so that unrelated data lies between the parts of a record."""
        order, ready = random.Random(self.scenario.shuffle), list(self.layout.variables)
        while ready:
            node = ready.pop(order.randrange(len(ready)))
            ready += node.children
            if node.attribute:
                yield node

    def clauses(self) -> list[str]:
        if self.step.directive == "target update":
            return [f"{item.map_type}({self.item(item)})" for item in self.step.items]
        return [
            f"map({commas(filter(None, [item.modifier, item.map_type]))}: {self.item(item)})"
            for item in self.step.items
        ]

    def accesses(self) -> list[str]:
        """A kernel leaves its sums in `seen`, from element 1 on."""
        reads = [access for access in self.step.accesses if access.value is None]
        lines = []
        for number, access in enumerate(self.step.accesses):
            total = 1 + sum(earlier in reads for earlier in self.step.accesses[:number])
            lines += self.access(access, total)
        return lines

    def body(self) -> list[str]:
        """The steps, each with its check. Those with an argument are added to `procedures`."""
        model = Model(self.layout, self.scenario.dialect)
        lines = self.check(0, model.expectation())
        for number, step in enumerate(self.scenario.steps, 1):
            self.step = step
            model.apply(step)
            expectation = model.expectation()
            statements = self.statements(number, expectation)
            lines += self.call(f"{self.scenario.name}_step_{number}", statements) if self.base else statements
            lines += self.check(number, expectation)
        self.step = Step("end target data")
        for entry in model.open.values():
            if entry.directive == "target data":
                lines += self.statements(0, model.expectation())
        return lines

    @abstractmethod
    def item(self, item: Item) -> str: ...

    @abstractmethod
    def access(self, access: Access, total: int) -> list[str]: ...

    @abstractmethod
    def statements(self, number: int, expectation: Expectation) -> list[str]: ...

    @abstractmethod
    def call(self, name: str, statements: list[str]) -> list[str]:
        """Puts the statements in a procedure, and calls it."""

    @abstractmethod
    def check(self, number: int, expectation: Expectation) -> list[str]: ...
