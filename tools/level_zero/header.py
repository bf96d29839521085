"""Has the C compiler compare the plugin's header with the official one: constants, layouts and function types."""

import re
import sys

from tools import ROOT
from tools.gpu.header import STRUCTURE, compare, constants, layouts, without_comments


def main() -> int:
    header = without_comments((ROOT / "plugins/level-zero/level_zero.h").read_text())
    ours = [f"typedef struct {{{body}}} our_{name};" for body, name in STRUCTURE.findall(header)]
    # To repeat a handle's or a function's declaration is an error unless the types agree.
    repeated = re.findall(r"^typedef struct \w+ \*\w+;|^ze_result_t \w+\(.*?\);", header, re.DOTALL | re.MULTILINE)
    checks = [*constants(header, "ZE_"), *layouts(header, "our_"), *repeated]
    return compare(["cc", "-x", "c"], ["#include <level_zero/ze_api.h>", *ours], checks)


if __name__ == "__main__":
    sys.exit(main())
