"""Writes scenarios in C."""

from collections.abc import Sequence
from pathlib import Path

from tools.generator.data import Declaration, Node, RecordType, record_types
from tools.generator.model import Expectation
from tools.generator.scenario import Access, Item, Scenario
from tools.generator.writer import DUMMY, Writer, commas, indent


class CWriter(Writer):
    def type_name(self, record: RecordType | None) -> str:
        return f"{self.scenario.name}_{record.name}" if record else "int"

    def variable_name(self, variable: Declaration) -> str:
        return f"{self.scenario.name}_{variable.name}" if variable.static else variable.name

    def declare(self, declaration: Declaration, name: str) -> str:
        if declaration.attribute:
            return f"{self.type_name(declaration.record)} *{name};"
        return f"{self.type_name(declaration.record)} {name}{f'[{declaration.length}]' if declaration.length else ''};"

    def define(self, record: RecordType) -> str:
        if record.is_typedef:
            return f"typedef {self.declare(record.members[0], self.type_name(record))}"
        members = " ".join(self.declare(member, member.name) for member in record.members)
        return f"typedef struct {{ {members} }} {self.type_name(record)};"

    def name(self, node: Node, base: Node | None = None) -> str:
        if node is base:
            return DUMMY
        if not node.parent:
            return self.variable_name(node.declaration)
        parent = self.name(node.parent, base)
        if node.is_element:
            return f"{parent}[{node.designator[-1]}]"
        if node.parent.declaration.record and node.parent.declaration.record.is_typedef:
            return parent
        return f"{parent}{'->' if node.parent.attribute or node.parent is base else '.'}{node.designator[-1]}"

    def address(self, node: Node) -> str:
        return self.name(node) if node.length or node.attribute else f"&{self.name(node)}"

    def item(self, item: Item) -> str:
        node = self.layout.nodes[item.designator]
        if not (item.section or node.attribute or node is self.base):
            return self.name(node, self.base)
        section = item.section or range(max(1, node.length))
        return f"{self.name(node, self.base)}[{section.start}:{len(section)}]"

    def access(self, access: Access, total: int) -> list[str]:
        node = self.layout.nodes[access.designator]
        element, value, loop = self.name(node, self.base), f"{access.value}", ""
        if node.length or node.attribute:
            section = access.section or range(max(1, node.length))
            loop = f"for (int i = {section.start}; i < {section.stop}; i++) "
            element, value = f"{element}[i]", f"{value} + i"
        if access.value is None:
            return [f"seen[{total}] = 0;", f"{loop}seen[{total}] += {element};"]
        return [f"{loop}{element} = {value};"]

    def statements(self, number: int, expectation: Expectation) -> list[str]:
        directive = " ".join(["#pragma omp", self.step.directive, *self.clauses()])
        match self.step.directive:
            case "host":
                return self.accesses()
            case "target data":
                return [directive, "{"]
            case "end target data":
                return ["}"]
            case "target":
                kernel = indent(["seen[0] = (long)seen;", *self.accesses()])
                sums = f"{len(expectation.sums)}, (long[]){{{commas([0, *expectation.sums])}}}"
                return [f"{directive} map(from: seen)", "{", *kernel, "}", f"check_kernel({number}, seen, {sums});"]
            case "use_device_addr":
                node = self.layout.nodes[self.step.items[0].designator]
                name = self.name(node, self.base)
                clause = "use_device_ptr" if node.attribute or self.base else "use_device_addr"
                return [
                    f"note_device_address({name});",
                    f"#pragma omp target data {clause}({name})",
                    f"check_device_address({number}, {name});",
                ]
        return [directive]

    def call(self, name: str, statements: list[str]) -> list[str]:
        assert self.base
        heading = f"static void {name}({self.type_name(self.base.declaration.record)} *{DUMMY}) {{"
        local = ["long seen[4];"] if self.step.directive == "target" else []
        self.procedures += [heading, *indent(local + statements), "}", ""]
        return [f"{name}({self.address(self.base)});"]

    def check(self, number: int, expectation: Expectation) -> list[str]:
        return [f'CHECK({number}, "{expectation.presence}", {commas(expectation.values)});']

    def write(self) -> list[str]:
        variables = self.scenario.variables
        declarations = {variable: self.declare(variable, self.variable_name(variable)) for variable in variables}
        parts = commas(
            f'{{"{self.name(node)}", {self.address(node)}, {len(node.addresses)}}}' for node in self.layout.integers
        )
        body = [
            *(declarations[variable] for variable in variables if not variable.static),
            "long seen[4];",
            *(f"ALLOCATE({self.name(node)}, {max(1, node.length)});" for node in self.allocations()),
            *self.body(),
        ]
        return [
            *map(self.define, record_types(variables)),
            *(f"static {declarations[variable]}" for variable in variables if variable.static),
            "#undef PARTS",
            f"#define PARTS {parts}",
            "",
            *self.procedures,
            f"static void {self.scenario.name}(void) {{",
            *indent(body),
            "}",
            "",
        ]


def program(scenarios: Sequence[Scenario]) -> str:
    """Its argument names the scenario to run. Without one it runs the first."""
    lines = [Path(__file__).with_name("checks.h").read_text()]
    for scenario in scenarios:
        lines += CWriter(scenario).write()
    lines += ["int main(int argc, char **argv) {", f'  const char *name = argc > 1 ? argv[1] : "{scenarios[0].name}";']
    lines += [f'  if (!strcmp(name, "{scenario.name}")) return {scenario.name}(), 0;' for scenario in scenarios]
    return "\n".join([*lines, "  return 2;", "}", ""])
