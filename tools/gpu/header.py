"""Has a compiler compare the project's declarations of a GPU driver with the vendor's header."""

import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence

# A structure's body and name.
STRUCTURE = re.compile(r"typedef struct (?:\w+ )?\{(.*?)\} (\w+);", re.DOTALL)
PRELUDE = """
#include <assert.h>
#include <stddef.h>
#define HOLDS(condition) static_assert(condition, #condition);
"""


def without_comments(header: str) -> str:
    return re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)


def layouts(header: str, ours: str) -> Iterator[str]:
    """Checks of each structure and field. The prefix `ours` names the project's copy of a structure."""
    for body, name in STRUCTURE.findall(header):
        yield f"HOLDS(sizeof({ours}{name}) == sizeof({name}))"
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            own_size, size = (f"sizeof((({structure} *)0)->{field})" for structure in (ours + name, name))
            yield f"HOLDS(offsetof({ours}{name}, {field}) == offsetof({name}, {field}) && {own_size} == {size})"


def constants(header: str, prefix: str) -> Iterator[str]:
    """Checks of each `NAME = VALUE` and `NAME, VALUE` whose name begins with the prefix."""
    for name, value in re.findall(rf"\b({prefix}[A-Z_]\w*)(?: =|,) (\d\w*)", header):
        yield f"HOLDS({name} == {value})"


def compare(compiler: Sequence[str], declarations: Iterable[str], checks: Sequence[str]) -> int:
    """Gives the exit status."""
    source = "\n".join([PRELUDE, *declarations, *checks])
    status = subprocess.run([*compiler, "-fsyntax-only", "-"], input=source, text=True, check=False).returncode
    print(f"{len(checks)} functions, fields and constants {'do not all' if status else 'all'} agree with the vendor's")
    return status
