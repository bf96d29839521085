"""What the OpenMP specification says that a scenario does.

Compilers differ in whether `map(s.p[0:n])` also maps the pointer, and in what they do with the gaps between members.
The model promises nothing about either, and rejects a step whose result would depend on them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tools.generator import compilers
from tools.generator.data import Designator, Layout, Node
from tools.generator.scenario import Access, Dialect, Item, Step


class Unspecified(Exception):
    """The step does not conform, or may have more than one result."""


def require(condition: object) -> None:
    if not condition:
        raise Unspecified


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def overlaps(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


@dataclass(eq=False)
class Mapping:
    allocation: Designator
    addresses: range
    # For the addresses that list items named. None is undefined, and any number stands for a copied pointer.
    values: dict[int, int | None]
    count: int = 0
    # Constructs that name nothing here, but reach a list item through one of its pointers.
    base_pointer_count: int = 0
    # None: attached, but perhaps to another part of the target.
    attached: dict[int, "Mapping | None"] = field(default_factory=dict)


@dataclass(frozen=True)
class Expectation:
    """After a step. `values` and `presence` have an entry for each integer of the program."""

    sums: list[int]  # of a kernel's reads
    values: list[int]
    presence: str  # y, n or ?


class Model:
    def __init__(self, layout: Layout, dialect: Dialect) -> None:
        self.layout, self.dialect, self.is_fortran = layout, dialect, dialect.language == "fortran"
        self.host: dict[int, int] = defaultdict(int)
        self.integers = [address for node in layout.integers for address in node.addresses]
        self.host.update((address, number) for number, address in enumerate(self.integers, 1))
        self.mappings: list[Mapping] = []
        self.open: dict[int | None, Step] = {}
        self.step = Step("host")  # the current one
        self.sums: list[int] = []

    def expectation(self) -> Expectation:
        presence: dict[int, str] = {}
        for mapping in self.mappings:
            presence |= dict.fromkeys(mapping.addresses, "?") | dict.fromkeys(mapping.values, "y")
        letters = "".join(presence.get(address, "n") for address in self.integers)
        return Expectation(self.sums, [self.host[address] for address in self.integers], letters)

    def apply(self, step: Step) -> None:
        """May raise Unspecified, after which the model must not be used."""
        self.step, self.sums = step, []
        for item in step.items:
            require(not compilers.is_miscompiled(self.dialect, step, item, self.path(item)))
        match step.directive:
            case "host":
                for access in step.accesses:
                    self.host.update(self.written(access))
            case "target":
                self.launch(step)
            case "target data" | "target enter data":
                self.enter(step.items)
                self.open[step.pair] = step
            case "end target data" | "target exit data":
                regions = [pair for pair, entry in self.open.items() if entry.directive == "target data"]
                require(step.pair in self.open and step.pair not in regions[:-1])
                self.exit(step.items)
                del self.open[step.pair]
            case "target update":
                for item in step.items:
                    self.update(item)
            case "use_device_addr":
                node = self.node(step.items[0].designator)
                mapping = self.find(node.addresses)
                require(mapping and node.addresses.start in mapping.values)

    def node(self, designator: Designator) -> Node:
        require(designator in self.layout.nodes)
        return self.layout.nodes[designator]

    @property
    def base(self) -> Node | None:
        """The step's actual argument."""
        return self.node(self.step.argument.actual) if self.step.argument else None

    def path(self, item: Item | Access) -> list[Node]:
        """From the variable that the step names."""
        return self.node(item.designator).path_from(self.base)

    def addresses(self, item: Item | Access) -> range:
        return self.node(item.designator).section(item.section)

    def find(self, addresses: range) -> Mapping | None:
        found = [mapping for mapping in self.mappings if overlaps(mapping.addresses, addresses)]
        require(all(contains(mapping.addresses, addresses) for mapping in found))
        return found[0] if found else None

    def followed(self, node: Node) -> list[Node]:
        """The targets of the pointer members that the step follows on its way to a node."""
        # Only then is a dummy's descriptor the member itself.
        first = 0 if self.step.argument and self.step.argument.form == "same attribute" else 1
        return [part for part in node.path_from(self.base)[first:] if part.pointer is not None]

    def with_components(self, item: Item) -> Iterator[Item]:
        attributes = compilers.mapped_components(self.dialect, self.step, self.path(item))
        items = [item]
        for outer in items:
            yield outer
            for part in self.node(outer.designator).walk():
                if part.attribute in attributes and part.pointer is not None and part.pointer in self.addresses(outer):
                    items.append(replace(item, designator=part.designator, section=None))

    def footprints(self, items: Sequence[Item]) -> Iterator[tuple[Designator, range, dict[int, Item]]]:
        """For each allocation that the items touch: the span that they cover, and which item names each address."""
        named: dict[Designator, dict[int, Item]] = defaultdict(dict)
        touched: dict[Designator, list[int]] = defaultdict(list)
        for item in items:
            node, addresses = self.node(item.designator), self.addresses(item)
            others = named[node.allocation]
            require(others.keys().isdisjoint(addresses))
            others.update(dict.fromkeys(addresses, item))
            touched[node.allocation] += addresses
            for outer in self.path(item)[: -2 if node.is_element else -1]:
                if item in self.step.items and compilers.is_spanned(self.dialect, self.step, outer):
                    touched[outer.allocation] += outer.addresses
            for target in self.followed(node):
                assert target.parent and target.pointer is not None
                touched[target.parent.allocation].append(target.pointer)
        for allocation, used in touched.items():
            yield allocation, range(min(used), max(used) + 1), named[allocation]

    def require_one_element(self, items: Sequence[Item]) -> None:
        """The list items of a construct must not take different parts of one array."""
        elements: dict[Node, Node] = {}
        for item in items:
            path = self.path(item)
            for array, element in zip(path, path[1:], strict=False):
                if array.length:
                    require(elements.setdefault(array, element) is element)
        sections = {self.node(item.designator): self.addresses(item) for item in items}
        require(len(sections) == len(items))
        require(all(contains(sections.get(array, array.addresses), each.addresses) for array, each in elements.items()))

    def enter(self, listed: Sequence[Item]) -> None:
        self.require_one_element(listed)
        items = [part for item in listed for part in self.with_components(item)]
        created = []
        for allocation, span, named in self.footprints(items):
            mapping = self.find(span)
            if not mapping:
                require(all(item.modifier != "present" for item in named.values()))
                mapping = Mapping(allocation, span, dict.fromkeys(named))
                self.mappings.append(mapping)
                created.append(mapping)
            require(named.keys() <= mapping.values.keys())
            mapping.count += bool(named)
            mapping.base_pointer_count += not named
            for address, item in named.items():
                if item.map_type in ("to", "tofrom") and (mapping in created or item.modifier == "always"):
                    mapping.values[address] = self.host[address]
        for item in items:
            self.attach(item, created)

    def attach(self, item: Item, created: list[Mapping]) -> None:
        node = self.node(item.designator)
        targets = self.followed(node)
        for target in targets:
            assert target.pointer is not None
            holder = self.find(range(target.pointer, target.pointer + 1))
            assert holder
            mapping = self.find(self.addresses(item))
            if target is targets[-1] and (holder in created or mapping in created):
                holder.attached[target.pointer] = mapping
            elif target.pointer in holder.attached and self.mappings_of(target) != [holder.attached[target.pointer]]:
                # Some compilers attach it again, which matters if the target has several mappings.
                holder.attached[target.pointer] = None

    def mappings_of(self, node: Node) -> list[Mapping]:
        return [mapping for mapping in self.mappings if mapping.allocation == node.allocation]

    def exit(self, listed: Sequence[Item]) -> None:
        for _, span, named in self.footprints([part for item in listed for part in self.with_components(item)]):
            mapping = self.find(span)
            assert mapping
            mapping.count -= bool(named)
            mapping.base_pointer_count -= not named
            # Some compilers count a base pointer, so the mapping might stay.
            require(not (named and mapping.count == 0 and mapping.base_pointer_count))
            for address, item in named.items():
                require(item.map_type != "delete" or mapping.count == 0)
                if item.map_type in ("from", "tofrom") and (mapping.count == 0 or item.modifier == "always"):
                    self.copy_back(mapping, address)
            if mapping.count == 0 and mapping.base_pointer_count == 0:
                self.mappings.remove(mapping)

    def copy_back(self, mapping: Mapping, address: int) -> None:
        if address not in mapping.attached:
            value = mapping.values[address]
            if value is None:
                raise Unspecified
            self.host[address] = value

    def update(self, item: Item) -> None:
        addresses = self.addresses(item)
        # Whether a record's components move with it is not clear.
        require(list(self.with_components(item)) == [item])
        # Some compilers copy the base pointer too.
        for target in self.followed(self.node(item.designator)):
            assert target.pointer is not None
            if holder := self.find(range(target.pointer, target.pointer + 1)):
                require(target.pointer in holder.attached or holder.values.get(target.pointer) is not None)
        if mapping := self.find(addresses):
            for address in addresses:
                require(address in mapping.values)
                if item.map_type == "to":
                    mapping.values[address] = self.host[address]
                else:
                    self.copy_back(mapping, address)

    def is_c_pointer(self, variable: Node) -> bool:
        return not self.is_fortran and (bool(variable.attribute) or variable is self.base)

    def implicit_item(self, variable: Node) -> Item:
        """For a variable that a kernel uses, and no clause names."""
        found = [mapping for mapping in self.mappings if overlaps(mapping.addresses, variable.addresses)]
        is_c_pointer = self.is_c_pointer(variable)
        require(len(found) <= 1 and (found or not is_c_pointer))
        if not found or contains(found[0].addresses, variable.addresses):
            return Item(variable.designator)
        # An array of which one section is present gets that section.
        require(variable.is_integer and contains(variable.addresses, found[0].addresses))
        size = len(variable.addresses) // variable.length
        start = (found[0].addresses.start - variable.addresses.start) // size
        require(start == 0 or not is_c_pointer)
        return Item(variable.designator, range(start, start + len(found[0].addresses) // size))

    def launch(self, step: Step) -> None:
        listed = {self.path(item)[0] for item in step.items}
        used = dict.fromkeys(self.path(access)[0] for access in step.accesses)
        items = [*step.items, *(self.implicit_item(variable) for variable in used if variable not in listed)]
        self.enter(items)
        spans = {allocation: span for allocation, span, _ in self.footprints(items)}
        for access in step.accesses:
            mapping = self.reach(self.node(access.designator), spans)
            require(all(address in mapping.values for address in self.addresses(access)))
            if access.value is None:
                values = [mapping.values[address] for address in self.addresses(access)]
                require(None not in values)
                self.sums.append(sum(filter(None, values)))
            else:
                mapping.values.update(self.written(access))
        self.exit(items)

    def reach(self, node: Node, spans: dict[Designator, range]) -> Mapping:
        """The mapping in which a kernel finds a node."""
        variable = node.path_from(self.base)[0]
        require(variable.allocation in spans)
        mapping = self.find(spans[variable.allocation])
        for target in self.followed(node):
            if target is not variable:
                assert mapping and target.pointer is not None
                is_implicit = mapping.allocation == variable.allocation and self.maps_own_pointers(variable)
                require(target.pointer in [*mapping.values, *(spans[mapping.allocation] if is_implicit else ())])
                mapping = mapping.attached.get(target.pointer)
                require(mapping in self.mappings)
        assert mapping
        return mapping

    def maps_own_pointers(self, variable: Node) -> bool:
        """Whether a kernel's `map(variable.p[0:n])` maps `p` too. C does so by mapping the variable implicitly."""
        return self.is_fortran or (not self.is_c_pointer(variable) and len(self.mappings_of(variable)) == 1)

    def written(self, access: Access) -> dict[int, int]:
        assert access.value is not None
        node = self.node(access.designator)
        if not node.length:
            return {node.addresses.start: access.value}
        return {
            address: access.value + node.declaration.lower + index
            for index in access.section or range(node.length)
            for address in node.section(range(index, index + 1))
        }
