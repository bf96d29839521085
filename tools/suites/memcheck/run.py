"""Runs the programs of test-c/ under Valgrind's memcheck, and built with AddressSanitizer. Both look for leaks too."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.harness import runner
from tools.harness.process import Outcome
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain
from tools.suites import mock

SUPPRESSIONS = ROOT / "tools/suites/memcheck"
VALGRIND = [
    "valgrind",
    "--quiet",
    "--fair-sched=yes",  # some cases wait for another thread in a loop
    "--show-leak-kinds=definite,indirect",
    "--max-stackframe=8000000",  # or a large array on the stack would pass for a change of stacks
    "--run-libc-freeres=no",  # that drops the loader's list of blocks that wait to be freed, but not the blocks
    "--read-inline-info=no",  # it takes longer than most cases
    "--num-callers=30",
    f"--suppressions={SUPPRESSIONS}/valgrind.supp",
]
# Both tools start the lines of a report like this.
REPORT = re.compile(r"^==\d+== ?(?!Thread |Running thread )(\S.*)", re.MULTILINE)
# Cases that these tools cannot run, and why.
LEFT_OUT = {
    "a_section_of_a_null_pointer": "it reads through a null pointer on purpose",
    "uids_are_the_same_in_each_run": "it starts /proc/PID/exe, which is Valgrind",
}


class Watched(Platform):
    """A report fails a case, even if the case aborts on purpose or the report comes from a child."""

    releases: Sequence[int] = (SYSTEM_RELEASE,)
    seconds = 600.0

    def applies(self, program: Program, case: Case) -> bool:
        # A command would have the tool watch an interpreter.
        return not case.command and case.name not in LEFT_OUT and super().applies(program, case)

    def leak_settings(self, is_on: bool) -> dict[str, str]:
        raise NotImplementedError

    def run(self, build: Build, case: Case, **settings: str) -> tuple[Outcome, str]:
        # A forked child has no pointer to what its parent's other threads hold, so that would count as leaked.
        return super().run(build, case, **self.leak_settings("fork" not in case.needs), **settings)

    def judge(self, case: Case, outcome: Outcome) -> str | None:
        report = REPORT.search(outcome.stderr)
        return report[1] if report else super().judge(case, outcome)


class Memcheck(Watched):
    name = "valgrind cpu"

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        # Valgrind 3.19 cannot read Clang's DWARF 5.
        return super().compile(toolchain, source, name, [*flags, *(["-gdwarf-4"] if "-g" in flags else [])])

    def prefix(self, build: Build) -> list[str]:
        return VALGRIND

    def leak_settings(self, is_on: bool) -> dict[str, str]:
        return {"VALGRIND_OPTS": f"--leak-check={'full' if is_on else 'no'}"}


class ExactBlocks(Memcheck, mock.Mock):
    """The mock gives exact blocks too, and checks each copy."""

    features = frozenset({"devices", "fortran", "unified"})

    def __init__(self, runtime: Path) -> None:
        super().__init__(runtime, "exact", "", MOCK_EXACT_BLOCKS="1", MOCK_STAGING_BYTES="64K")
        self.name = "valgrind exact"


class Sanitized(Watched):
    """Host code and kernels are instrumented. Of the runtime, the sanitizer sees allocations and calls of `memcpy`."""

    name = "sanitizer"
    features = Platform.features - {"fortran"}

    def applies(self, program: Program, case: Case) -> bool:
        # Instrumented kernels may call anything, so each launch asks libomp, which crashes once it has shut down.
        return case.name != "exit_while_other_threads_offload" and super().applies(program, case)

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        # Left to itself, Clang tries to link the sanitizer's start-up code into the device image, and fails.
        folder = next(toolchain.lib.glob("clang/*/lib/linux"))
        linking = ["-fno-sanitize-link-runtime", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lclang_rt.asan-x86_64"]
        return super().compile(toolchain, source, name, [*flags, "-fsanitize=address", *linking])

    def leak_settings(self, is_on: bool) -> dict[str, str]:
        return {
            # One case preloads the runtime.
            "ASAN_OPTIONS": f"detect_leaks={int(is_on)}:verify_asan_link_order=0",
            # Without a context of two, the suppression would match all that libomp's threads allocate.
            "LSAN_OPTIONS": f"suppressions={SUPPRESSIONS}/sanitizer.supp:malloc_context_size=2:print_suppressions=0",
        }


if __name__ == "__main__":
    sys.exit(runner.main(lambda runtime: [Memcheck(runtime), ExactBlocks(runtime), Sanitized(runtime)], __doc__))
