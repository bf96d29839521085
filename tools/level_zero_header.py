#!/usr/bin/env python3
"""Has the C compiler compare the plugin's header with the official one: constants, layouts and function types."""

import re
import subprocess
import sys
from collections.abc import Iterator

from compiler import ROOT

HEADER = ROOT / "plugins/level-zero/level_zero.h"
# The official header has an enumeration where the plugin's has its integer type.
PROLOGUE = """
#include <level_zero/ze_api.h>
#include <stddef.h>
#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours " is not " #theirs);
#define SAME_FIELD(type, field) \\
  SAME(offsetof(our_##type, field), offsetof(type, field)) \\
  SAME(sizeof(((our_##type *)0)->field), sizeof(((type *)0)->field))
"""


def assertions(header: str) -> Iterator[str]:
    text = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for name, value in re.findall(r"\b(ZE_\w+) = (\w+)", text):
        yield f"SAME({value}, {name})"
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        yield f"typedef struct {{{body}}} our_{name}; SAME(sizeof(our_{name}), sizeof({name}))"
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            yield f"SAME_FIELD({name}, {field})"
    # To repeat a handle's or a function's declaration is an error unless the types agree.
    yield from re.findall(r"^typedef struct \w+ \*\w+;|^ze_result_t \w+\(.*?\);", text, re.DOTALL | re.MULTILINE)


def main() -> int:
    checks = list(assertions(HEADER.read_text()))
    source = "\n".join([PROLOGUE, *checks])
    status = subprocess.run(["cc", "-fsyntax-only", "-x", "c", "-"], input=source, text=True, check=False).returncode
    print(f"{len(checks)} declarations {'compared: some differ' if status else 'agree'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
