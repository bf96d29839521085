"""LLVM 19's device runtime, adapted for Clang and Flang 22, which Debian packages without one."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tools.harness.compiler import Compiler
from tools.installers.toolchain import Toolchain

# The newest release of Debian 12 that is packaged with device runtimes.
REFERENCE = Toolchain(19)
SHIM = Path(__file__).resolve().parent / "shim.c"


def borrowed_runtime(compiler: Compiler, bitcode: str, target: Sequence[str], shim: Path = SHIM) -> Path:
    """An archive of the reference's file `bitcode` and of `shim`, which Clang compiles with the flags `target`."""
    script = f"""clang {shlex.join(target)} -std=c23 -O2 -flto -nogpulib -c {shlex.quote(str(shim))} -o shim.o
        llvm-dis {shlex.quote(str(REFERENCE.lib / bitcode))} -o runtime.ll
        sed -Ei 's/@__kmpc_(\\w*static_loop_)/@llvm19_\\1/g' runtime.ll
        llvm-link runtime.ll shim.o -o runtime.bc
        llvm-ar rc "$2" runtime.bc"""
    return compiler.build(["sh", "-ec", script, "sh"], shim, "libompdevice.a", REFERENCE.search_path)
