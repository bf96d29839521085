"""Runs a folder of self-checking C, C++ and Fortran programs on this runtime and LLVM's, and prints where they differ.

Each source file is one program, which passes if it exits with 0. Its comments may hold `FLAGS: ...`, `ENV: A=b ...` and
`LIBRARY` (it is also built with -DLIBRARY as a shared library, whose path is its first argument).
The status is 1 if a program passes only on LLVM's runtime, or if none passes on this one.
"""

import argparse
import os
import re
import resource
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.harness.compiler import BuildError, Compiler
from tools.harness.process import execute
from tools.harness.programs import describe
from tools.harness.runner import add_runtime_option
from tools.installers.toolchain import RELEASES, SYSTEM_RELEASE, Toolchain, is_fortran

C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")


@dataclass(frozen=True)
class Comparison:
    """Why a program failed on each runtime, or None where it passed."""

    source: Path
    ours: str | None
    llvm: str | None
    built: bool = True

    @property
    def kind(self) -> str:
        if not self.built:
            return "not built"
        if self.ours is None:
            return "pass on both" if self.llvm is None else "pass only on ours"
        return "pass only on LLVM's" if self.llvm is None else "fail on both"


def directive(text: str, name: str) -> list[str]:
    return [word for line in re.findall(rf"^(?://|!) {name}:(.*)$", text, re.MULTILINE) for word in shlex.split(line)]


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:200]


@dataclass(frozen=True)
class Suite:
    runtime: Path
    toolchain: Toolchain
    compiler: Compiler
    seconds: float
    failure_text: str | None = None

    def toolchain_for(self, source: Path) -> Toolchain:
        return Toolchain(SYSTEM_RELEASE) if is_fortran(source) else self.toolchain

    def build(self, source: Path, name: str, flags: Sequence[str]) -> Path:
        toolchain = self.toolchain_for(source)
        command = toolchain.command(source, "-O1", *flags, runtime=self.runtime)
        return self.compiler.build(command, source, name, toolchain.search_path)

    def failure(self, command: Sequence[str], settings: Mapping[str, str]) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            env = {"OMP_TARGET_OFFLOAD": "mandatory", **os.environ, **settings}
            outcome = execute(command, env, Path(folder), self.seconds)
        if outcome.status != 0:
            return f"{describe(outcome.status)}: {last_line(outcome.stdout + outcome.stderr)}"
        lines = (outcome.stdout + outcome.stderr).splitlines()
        return next((line for line in lines if self.failure_text and re.search(self.failure_text, line)), None)

    def compare(self, source: Path, flags: Sequence[str]) -> Comparison:
        """Both runtimes get the same binary and the same libomp."""
        text = source.read_text(errors="replace")
        flags = [*flags, *directive(text, "FLAGS")]
        try:
            command = [str(self.build(source, source.stem, flags))]
            if re.search(r"^(//|!) LIBRARY$", text, re.MULTILINE):
                command.append(str(self.build(source, "library.so", [*flags, "-DLIBRARY", "-shared", "-fPIC"])))
        except BuildError as error:
            cause = re.search("(error: |undefined |cannot find ).*", str(error))
            why = last_line(cause[0] if cause else str(error))
            return Comparison(source, why, why, built=False)
        own = {name: value for name, _, value in (word.partition("=") for word in directive(text, "ENV"))}
        toolchain = self.toolchain_for(source)
        ours, llvm = (
            self.failure(command, {**own, "LD_LIBRARY_PATH": toolchain.library_path(runtime)})
            for runtime in (self.runtime, None)
        )
        return Comparison(source, ours, llvm)


def report(comparison: Comparison, folder: Path) -> None:
    name = comparison.source.relative_to(folder)
    if not comparison.built:
        print(f"{name}: not built: {comparison.ours}", flush=True)
    elif comparison.ours or comparison.llvm:
        print(f"{name}\n    ours: {comparison.ours or 'pass'}\n    LLVM: {comparison.llvm or 'pass'}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("flags", nargs="*", help="for the compilers, after `--`")
    add_runtime_option(parser)
    with_runtime = [release for release in RELEASES if Toolchain(release).has_runtime]
    parser.add_argument("--release", type=int, default=SYSTEM_RELEASE, choices=with_runtime, help="of Clang and LLVM")
    parser.add_argument("--seconds", type=float, default=20, help="the limit for one run (default: 20)")
    parser.add_argument("--failure", metavar="REGEX", help="output that marks a failure whatever the exit status")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_intermixed_args()
    folder = options.folder.resolve()
    sources = sorted(path for path in folder.rglob("*") if path.suffix in C_SUFFIXES or is_fortran(path))
    if not sources:
        parser.error(f"there is no C, C++ or Fortran file in {folder}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Compilers run in folders of their own.
    flags = [flag[:2] + str(Path(flag[2:]).resolve()) if re.match("-[IL].", flag) else flag for flag in options.flags]
    compiler = Compiler(ROOT / "build/test/suite", seconds=120)
    suite = Suite(options.runtime, Toolchain(options.release), compiler, options.seconds, options.failure)
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for comparison in pool.map(lambda source: suite.compare(source, flags), sources):
            counts[comparison.kind] += 1
            report(comparison, folder)
    kinds = ("pass on both", "pass only on ours", "pass only on LLVM's", "fail on both", "not built")
    print(", ".join(f"{counts[kind]} {kind}" for kind in kinds))
    return int(counts["pass only on LLVM's"] > 0 or counts["pass on both"] + counts["pass only on ours"] == 0)


if __name__ == "__main__":
    sys.exit(main())
