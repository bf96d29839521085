"""Writes scenarios in Fortran."""

from collections.abc import Sequence
from pathlib import Path

from tools.generator.compilers import has_mapper
from tools.generator.data import Declaration, Node, RecordType, record_types
from tools.generator.model import Expectation
from tools.generator.scenario import Access, Item, Scenario
from tools.generator.writer import DUMMY, Writer, commas, indent

END_DATA = "!$omp end target data"
LOCALS = ["integer(8) :: seen(0:3)", "integer :: i, j"]


def bounds(declaration: Declaration, section: range | None = None) -> str:
    section = section or range(declaration.length)
    last = f"{declaration.lower + section.start}:{declaration.lower + section.stop - 1}"
    return f"(1:{declaration.rows}, {last})" if declaration.rows else f"({last})"


def type_of(declaration: Declaration) -> str:
    return f"type({declaration.record.name})" if declaration.record else "integer"


def declare(declaration: Declaration, name: str) -> str:
    if not declaration.attribute:
        return f"{type_of(declaration)} :: {name}{bounds(declaration) if declaration.length else ''}"
    shape = "(:, :)" if declaration.rows else "(:)" if declaration.length else ""
    return f"{type_of(declaration)}, {declaration.attribute} :: {name}{shape}"


def define(record: RecordType) -> list[str]:
    return [f"type {record.name}", *indent(declare(member, member.name) for member in record.members), "end type"]


def name_of(node: Node, base: Node | None = None) -> str:
    if node is base:
        return DUMMY
    if not node.parent:
        return node.declaration.name
    part = node.designator[-1]
    selector = f"({node.declaration.lower + part})" if isinstance(part, int) else f"%{part}"
    return name_of(node.parent, base) + selector


class FortranWriter(Writer):
    def item(self, item: Item) -> str:
        node = self.layout.nodes[item.designator]
        return name_of(node, self.base) + (bounds(node.declaration, item.section) if item.section else "")

    def access(self, access: Access, total: int) -> list[str]:
        node = self.layout.nodes[access.designator]
        element, value, loops = name_of(node, self.base), f"{access.value}", []
        if node.length:
            section, lower, rows = access.section or range(node.length), node.declaration.lower, node.declaration.rows
            loops = [f"do i = {lower + section.start}, {lower + section.stop - 1}"]
            loops += [f"do j = 1, {rows}"] if rows else []
            element, value = f"{element}({'j, i' if rows else 'i'})", f"{value} + i"
        is_read = access.value is None
        statement = f"seen({total}) = seen({total}) + {element}" if is_read else f"{element} = {value}"
        return [*[f"seen({total}) = 0"] * is_read, "; ".join([*loops, statement, *["end do"] * len(loops)])]

    def statements(self, number: int, expectation: Expectation) -> list[str]:
        directive = " ".join(["!$omp", self.step.directive, *self.clauses()])
        match self.step.directive:
            case "host":
                return self.accesses()
            case "end target data":
                return [END_DATA]
            case "target":
                kernel = indent(["seen(0) = loc(seen)", *self.accesses()])
                sums = f"{len(expectation.sums)}, [{commas([0, *expectation.sums])}]"
                check = f"call check_kernel({number}, seen, {sums})"
                return [f"{directive} map(from: seen)", *kernel, "!$omp end target", check]
            case "use_device_addr":
                name = name_of(self.layout.nodes[self.step.items[0].designator], self.base)
                return [
                    f"call note_device_address({name})",
                    f"!$omp target data use_device_addr({name})",
                    f"call check_device_address({number}, {name})",
                    END_DATA,
                ]
        return [directive]

    def dummy(self) -> str:
        assert self.base and self.step.argument
        declaration = self.base.declaration
        match self.step.argument.form:
            case "same attribute":
                return declare(declaration, DUMMY)
            case "class":
                return f"{type_of(declaration).replace('type', 'class')} :: {DUMMY}"
            case "assumed shape":
                return f"{type_of(declaration)} :: {DUMMY}({':, ' if declaration.rows else ''}{declaration.lower}:)"
        return f"{type_of(declaration)} :: {DUMMY}{bounds(declaration) if self.base.length else ''}"

    def call(self, name: str, statements: list[str]) -> list[str]:
        assert self.base
        local = LOCALS if self.step.directive == "target" else []
        self.procedures += [
            f"subroutine {name}({DUMMY})",
            *indent([self.dummy(), *local, *statements]),
            "end subroutine",
        ]
        return [f"call {name}({name_of(self.base)})"]

    def check(self, number: int, expectation: Expectation) -> list[str]:
        expect = f"call expect({number}, '{expectation.presence}', [{commas(expectation.values)}])"
        return [expect, f"call check({commas(self.local_names())})"]

    def local_names(self) -> list[str]:
        return [variable.name for variable in self.scenario.variables if not variable.static]

    def mapper_requests(self) -> list[str]:
        """A procedure that nothing calls."""
        types = record_types([variable.declaration for variable in self.layout.variables if has_mapper(variable)])
        declarations = [f"type({record.name}), allocatable :: a{record.name}" for record in types]
        regions = [line for record in types for line in (f"!$omp target data map(a{record.name})", END_DATA)]
        return ["subroutine request_mappers()", *indent(declarations + regions), "end subroutine"]

    def write(self) -> list[str]:
        variables = self.scenario.variables
        local = [declare(variable, variable.name) for variable in variables if not variable.static]
        allocations = [
            f"allocate({name_of(node)}{bounds(node.declaration) if node.length else ''})" for node in self.allocations()
        ]
        body = [*local, *LOCALS, *allocations, *self.body()]
        checks = [
            f"call check_part('{name}', {name}, {f'size({name})' if node.length else 1})"
            for node in self.layout.integers
            for name in [name_of(node)]
        ]
        specification = [
            "use checks",
            "implicit none",
            *(line for record in record_types(variables) for line in define(record)),
            *(declare(variable, variable.name) for variable in variables if variable.static),
        ]
        procedures = [
            *self.mapper_requests(),
            *[f"subroutine check({commas(self.local_names())})", *indent(local + checks), "end subroutine"],
            *self.procedures,
            *["recursive subroutine run()", *indent(body), "end subroutine"],
        ]
        return [
            f"module {self.scenario.name}",
            *indent(specification),
            "contains",
            *indent(procedures),
            "end module",
            "",
        ]


def program(scenarios: Sequence[Scenario]) -> str:
    """Its argument names the scenario to run. Without one it runs the first."""
    lines = [Path(__file__).with_name("checks.f90").read_text()]
    for scenario in scenarios:
        lines += FortranWriter(scenario).write()
    names = [scenario.name for scenario in scenarios]
    main = [
        *(f"use {name}, only: run_{name} => run" for name in names),
        f"character(40) :: name = '{names[0]}'",
        "if (command_argument_count() > 0) call get_command_argument(1, name)",
        "select case (name)",
        *(f"case ('{name}'); call run_{name}()" for name in names),
        "case default; stop 2",
        "end select",
    ]
    return "\n".join([*lines, "program main", *indent(main), "end program", ""])
