"""Where compilers depart from the specification. docs/fortran.md and docs/compatibility.md tell users the same."""

from collections.abc import Iterator

from tools.generator.data import Attribute, Node
from tools.generator.scenario import Dialect, Item, Step


def has_allocatables(node: Node) -> bool:
    return any(part.attribute == "allocatable" for part in node.walk() if part is not node)


def has_mapper(variable: Node) -> bool:
    """Whether Flang may write default mappers for a variable's types.

    Some constructs use one only if an earlier construct in the file has needed it, so our programs ask for it first.
    """
    return bool(variable.attribute) or has_allocatables(variable)


def mapped_components(dialect: Dialect, step: Step, path: list[Node]) -> tuple[Attribute, ...]:
    """The components that are mapped with a record, which should be the allocatable ones.

    `path` leads from the list item's variable to the record.
    """
    is_unstructured = step.directive in ("target enter data", "target exit data")
    is_assumed_shape = step.argument and step.argument.form == "assumed shape"
    is_member = any(not part.is_element for part in path[1:])
    if dialect.language == "c" or dialect.release == 21 or not has_mapper(path[0].path_from()[0]):
        return ()
    if is_unstructured and is_assumed_shape and not is_member:
        return ()
    if dialect.release == 22:
        # A kernel that uses an allocatable component may get that in place of the mapper.
        allocatables = [part.designator for part in path[-1].walk() if part.attribute == "allocatable"]
        used = [access.designator for access in step.accesses]
        if any(name[: len(part)] == part != path[-1].designator for part in allocatables for name in used):
            return () if is_member else ("allocatable",)
        return () if is_member else ("allocatable", "pointer")
    # Release 23 gives no mapper to a pointer that no clause lists, nor to a record whose members are listed too.
    record, listed = path[-1].designator, [item.designator for item in step.items]
    is_pointer = path[0].attribute == "pointer" and not (step.argument and step.argument.form != "same attribute")
    has_listed_member = not is_member and any(other[: len(record)] == record != other for other in listed)
    return () if has_listed_member or (is_pointer and record not in listed) else ("allocatable",)


def is_spanned(dialect: Dialect, step: Step, outer: Node) -> bool:
    """Whether all of an array or a record may get storage, because a list item lies in it or is reached through it."""
    if dialect.language == "c":
        return dialect.release <= 21 and any(item.designator == outer.designator for item in step.items)
    is_dummy = step.argument and step.argument.actual == outer.designator
    return step.argument.form != "explicit" if step.argument and is_dummy else bool(outer.attribute)


def is_miscompiled_by_clang(step: Step, path: list[Node]) -> bool:
    is_pointer = bool(path[0].attribute or step.argument)
    # For `map(p[1].n)` the kernel takes `p` by reference, and gets its value.
    return step.directive == "target" and is_pointer and path[0].length > 0 and len(path) > 2


def flang_faults(step: Step, path: list[Node]) -> Iterator[bool]:
    # A component of fixed size is taken to start at 1, or gets a descriptor that the kernel knows nothing of.
    yield any(part.length and not part.attribute and part.declaration.lower != 1 for part in path[1:])
    listed = {item.designator for item in step.items}
    # `map(a, a(1)%p)` does not compile.
    yield any(part.length and part.designator in listed for part in path[:-1])
    # Nor does `target map(a(1)%record)`, if the kernel uses allocatable components.
    is_in_element = any(part.is_element for part in path)
    yield step.directive == "target" and is_in_element and has_allocatables(path[-1])
    # `update to(a%p%q)` does not compile.
    yield step.directive == "target update" and any(part.attribute for part in path[1:-1])


def flang_21_faults(item: Item, path: list[Node]) -> Iterator[bool]:
    # A section of a matrix starts at the wrong element.
    yield bool(item.section and path[-1].declaration.rows)
    # So do subscripts before a `%`, and components of components get the wrong address.
    yield len(path) > 2 or any(part.is_element for part in path[1:])


def is_miscompiled(dialect: Dialect, step: Step, item: Item, path: list[Node]) -> bool:
    """Whether the compiler rejects a list item, or passes too little for it. `path` leads from its variable to it."""
    if dialect.language == "c":
        return is_miscompiled_by_clang(step, path)
    return any(flang_faults(step, path)) or (dialect.release == 21 and any(flang_21_faults(item, path)))
