"""Runs the programs of test-c/ on the mock plugin: with deferred work, with symbols left out, and with failures."""

import re
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools import ROOT
from tools.harness.process import Outcome
from tools.harness.programs import Case, Program, describe
from tools.harness.runner import Build, Platform, Result, failure, main
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

NAME = "libomptarget.rtl.mock.so"
HEADER = (ROOT / "ffi/omptarget_plugin.h").read_text()
# The folders of test-c whose programs do not depend on the kind of device.
ANY_DEVICE = ("concurrency", "fortran", "mapping", "routines")


def symbols(text: str) -> list[str]:
    return re.findall(r"^\w.*?\b__tgt_rtl_(\w+)\(", text, re.MULTILINE)


def without(plugin: bytes, names: Iterable[str]) -> bytes:
    """The plugin with some of its symbols renamed, so that nothing finds them."""
    for name in names:
        plugin = plugin.replace(f"\0__tgt_rtl_{name}\0".encode(), f"\0__not_rtl_{name}\0".encode())
    return plugin


class Mock(Platform):
    """Only the mock's devices. They defer all work, and have every optional symbol."""

    features = frozenset({"devices", "fortran", "large", "unified"})
    releases: Sequence[int] = (SYSTEM_RELEASE,)

    def __init__(self, runtime: Path, name: str, variant: str = "whole", **settings: str) -> None:
        super().__init__(runtime)
        self.name, self.settings = f"mock {name}", settings
        self.folder = variants(runtime) / variant

    def applies(self, program: Program, case: Case) -> bool:
        return program.source.parent.name in ANY_DEVICE and super().applies(program, case)

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {
            "LIBOMPTARGET_CPU_DEVICES": "0",
            "LIBOMPTARGET_PLUGIN_PATH": str(self.folder),
            "MOCK_PLUGIN": str(self.folder / NAME),
            **self.settings,
        }


class OwnTests(Mock):
    """The programs that were written for the mock."""

    releases = (14, SYSTEM_RELEASE)

    def applies(self, program: Program, case: Case) -> bool:
        return "mock" in case.needs

    def expand(self, text: str, toolchain: Toolchain) -> str:
        return super().expand(text.replace("{mocks}", str(self.folder.parent)), toolchain)


class RunningAhead(Mock):
    """With run-ahead. It also has the programs whose libraries share variables."""

    features = Mock.features | {"loader"}

    def applies(self, program: Program, case: Case) -> bool:
        shares_variables = program.source.stem in ("shared_variables", "extern_variables")
        return case.needs <= self.features if shares_variables else super().applies(program, case)


class Reduced(Mock):
    """The mock without some symbols, or without the pool. It leaves out unified memory and the large cases."""

    features = frozenset({"devices", "fortran"})


class OneSymbolLess(Reduced):
    """There are many of these, so each runs a few cases that between them reach every call."""

    CASES = re.compile(
        "a_deep_copy_by_hand|asynchronous_routines_honour|chains_of_dependences|filling|firstprivate_copies|"
        "init_and_destroy|locked_host_memory|move_only_when_told|print_device_info|rectangles$|"
        "teams_loops_and_reductions|three_dimensions|uids_lead_back"
    )

    def applies(self, program: Program, case: Case) -> bool:
        return bool(self.CASES.match(case.name))


class Failing(Mock):
    """Each call of a case fails in turn. The policy allows the host, so that a rerun there would show."""

    features = frozenset({"devices"})
    MOST_CALLS = 24

    def applies(self, program: Program, case: Case) -> bool:
        return program.source.parent.name == "mapping" and case.needs <= self.features

    def test(self, build: Build, case: Case, title: str) -> Result:
        for number in range(1, self.MOST_CALLS + 1):
            outcome, command = self.run(build, case, MOCK_FAIL=str(number), OMP_TARGET_OFFLOAD="default")
            if not re.search(r"^mock: \w+ fails$", outcome.stderr, re.MULTILINE):
                return super().test(build, case, title)
            if complaint := self.judge_failure(outcome):
                return failure(title, complaint, outcome, command)
        return Result("passed", title)

    @staticmethod
    def judge_failure(outcome: Outcome) -> str | None:
        messages = "".join(re.findall(r"^omptarget .*\n", outcome.stderr, re.MULTILINE))
        if re.match(r"omptarget error: omp_\w+.*injected failure", messages):
            return None  # a routine told the program, and test-c/mock/failures.c looks at what follows
        if outcome.stdout:
            return "a wrong result"
        if outcome.status == 0:
            recovered = re.fullmatch(r"(omptarget warning: .*injected failure.*\n)?", messages)
            return None if recovered else "an error, and yet the program went on"
        if outcome.status != -signal.SIGABRT:
            return describe(outcome.status)
        clear = re.fullmatch(r"omptarget error: .*injected failure.*\nomptarget fatal error 1: .*\n", messages)
        return None if clear else "not one message with the cause"


def variants(runtime: Path) -> Path:
    """Where the copies of the mock are, each in a folder of its own."""
    return runtime.parent / "test/mock"


def platforms(runtime: Path) -> list[Platform]:
    built = variants(runtime) / NAME
    if not built.exists():
        raise SystemExit(f"there is no {built}: run make check-mock")
    whole = built.read_bytes()
    optional = [name for name in symbols(HEADER[HEADER.index("---- Optional") :]) if without(whole, [name]) != whole]
    additions = symbols(HEADER[HEADER.index("---- Optional: this runtime's additions") :])
    copies = {
        "whole": whole,
        "llvm-14": without(whole, additions),
        "required-only": without(whole, optional),
        "unloadable": whole.replace(b"\0libc.so.6\0", b"\0libX.so.6\0"),
        "truncated": whole[:100],
        **{f"without-{name}": without(whole, [name]) for name in ["data_alloc", *optional]},
    }
    # Without synchronize these would have to finish at once, which the mock never does.
    queued = ["run_kernel", "data_copy_batch", "data_copy_strided", "data_fill"]
    copies["without-synchronize"] = without(whole, ["synchronize", *queued])
    for variant, plugin in copies.items():
        path = variants(runtime) / variant / NAME
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # another run may have it loaded
        path.write_bytes(plugin)
    like_a_gpu = {"MOCK_STAGING_BYTES": "16K", "MOCK_REACHES_HOST": "0"}
    return [
        OwnTests(runtime, "own"),
        Mock(runtime, "deferred"),
        Mock(runtime, "staging", MOCK_STAGING_BYTES="64K", MOCK_PEERS="0"),
        Mock(runtime, "pinned", MOCK_STAGING_BYTES="16K", MOCK_PINNED_COPIES="1", MOCK_PEERS="0"),
        RunningAhead(runtime, "run-ahead", LIBOMPTARGET_RUN_AHEAD="1", MOCK_PINNED_COPIES="1", **like_a_gpu),
        RunningAhead(runtime, "run-ahead-all", LIBOMPTARGET_RUN_AHEAD="all", **like_a_gpu),
        Reduced(runtime, "exact", MOCK_EXACT_BLOCKS="1"),
        Reduced(runtime, "llvm-14", "llvm-14"),
        Reduced(runtime, "required-only", "required-only"),
        *(OneSymbolLess(runtime, f"without-{name}", f"without-{name}", MOCK_STAGING_BYTES="64K") for name in optional),
        Failing(runtime, "failing"),
        Failing(runtime, "failing-staging", MOCK_STAGING_BYTES="64K"),
    ]


if __name__ == "__main__":
    sys.exit(main(platforms, __doc__))
