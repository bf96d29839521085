"""Has the C compiler compare the plugin's header with AMD's: constants, layouts and function types."""

import re
import sys

from tools import ROOT
from tools.amdgpu.toolchain import ROCR_6, ROCRS, Rocr
from tools.gpu.header import STRUCTURE, compare, constants, layouts, without_comments

# AMD's has a union of each kind of event.
PARTIAL = "HOLDS(sizeof(our_hsa_amd_event_t) == sizeof(hsa_amd_event_t))"


def check(rocr: Rocr) -> int:
    header = without_comments((ROOT / "plugins/amdgpu/hsa.h").read_text())
    theirs = "".join((rocr.include / "hsa" / name).read_text() for name in ("hsa.h", "hsa_ext_amd.h"))
    ours = [f"typedef struct {{{body}}} our_{name};" for body, name in STRUCTURE.findall(header)]
    values = [*constants(header, "HSA_"), *constants(header, "hsa")]
    if rocr != ROCR_6:
        values = [value for value in values if re.split(r"\W", value)[1] in theirs]
    # To repeat a function's declaration is an error unless the types agree. An enumeration agrees with its integer.
    functions = re.findall(r"^\w+ hsa_\w+\(.*?\);", header, re.DOTALL | re.MULTILINE)
    fields = [line.replace("==", "<=") if line == PARTIAL else line for line in layouts(header, "our_")]
    compiler = ["cc", "-x", "c", "-isystem", str(rocr.include)]
    return compare(compiler, ["#include <hsa/hsa_ext_amd.h>", *ours], [*values, *fields, *functions])


if __name__ == "__main__":
    sys.exit(max(map(check, ROCRS)))
