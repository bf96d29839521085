"""Builds the programs of test-c/ with real compilers and runs them on the runtime.

To run them on another device or under a tool, subclass Platform and pass instances to `main`.
"""

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tools import ROOT
from tools.harness import programs
from tools.harness.compiler import BuildError, Compiler
from tools.harness.process import Outcome, execute
from tools.harness.programs import FEATURES, Case, Program
from tools.installers.toolchain import RELEASES, SYSTEM_RELEASE, Toolchain

TESTS = ROOT / "test-c"
# A program's exit status for a case that its compiler left out.
NOT_COMPILED = 77
# The caller's environment variables that would change what a test sees.
SETTINGS = re.compile("OMP_|OMPX_|KMP_|OMPTARGET_|LIBOMPTARGET_|OFFLOAD_")


@dataclass(frozen=True)
class Build:
    program: Program
    toolchain: Toolchain
    executable: Path
    library: Path | None
    library_toolchain: Toolchain


@dataclass(frozen=True)
class Result:
    verdict: Literal["passed", "failed", "skipped"]
    title: str
    detail: str = ""

    @staticmethod
    def not_built(title: str, error: BuildError) -> "Result":
        lines = str(error).splitlines()
        cause = next((number for number, line in enumerate(lines) if re.search("error: |undefined ", line)), 0)
        return Result("failed", title, "\n    ".join(["not built", *lines[cause:][:20]]))


def environment_for(libomp: Toolchain, runtime: Path | None) -> dict[str, str]:
    """The caller's environment without its OpenMP settings, on a release's libomp and on `runtime` (None: LLVM's)."""
    return {
        **{name: value for name, value in os.environ.items() if not SETTINGS.match(name)},
        "LD_LIBRARY_PATH": libomp.library_path(runtime),
        "OMP_TARGET_OFFLOAD": "mandatory",
        "OMP_WAIT_POLICY": "passive",  # tests start more threads than a small machine has cores
    }


def add_runtime_option(parser: argparse.ArgumentParser) -> None:
    def runtime(text: str) -> Path:
        if not Path(text, "libomptarget.so").exists():
            raise argparse.ArgumentTypeError(f"there is no libomptarget.so in {text}: run make")
        return Path(text).resolve()

    parser.add_argument("--runtime", type=runtime, default=f"{ROOT}/build/lib", help="the folder of libomptarget.so")


class Platform:
    """Where and how programs run. This base class uses the CPU devices. Its methods are called from several threads."""

    name = "cpu"
    features = frozenset(FEATURES) - {"checker", "mock"}
    releases: Sequence[int] = (14, 19, 22)  # unless the command line names others
    seconds = 60.0  # for one case

    def __init__(self, runtime: Path) -> None:
        self.runtime = runtime
        self.compiler = Compiler()

    def applies(self, program: Program, case: Case) -> bool:
        return case.needs <= self.features

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        """Builds one executable or library. Raises BuildError."""
        command = toolchain.command(source, *flags, runtime=self.runtime)
        return self.compiler.build(command, source, name, toolchain.search_path)

    def check_build(self, build: Build) -> None:
        """Raises BuildError if the program would run on LLVM's runtime, and so prove nothing."""
        env = self.environment(build)
        loaded = subprocess.run(["ldd", build.executable], env=env, capture_output=True, text=True, check=False).stdout
        for line in loaded.splitlines():
            if "libLLVM" in line or ("libomptarget" in line and str(self.runtime) not in line):
                raise BuildError(f"it would not run on {self.runtime} alone: {line.strip()}")

    def environment(self, build: Build) -> dict[str, str]:
        """The case's own ENV goes on top of this."""
        # A process has one libomp, and the system's serves every release.
        mixed = build.library_toolchain != build.toolchain
        libomp = Toolchain(SYSTEM_RELEASE) if mixed else build.toolchain
        return environment_for(libomp, self.runtime) | {"TEST_LIBRARY": str(build.library or "")}

    def prefix(self, build: Build) -> list[str]:
        """What comes before the program on its command line: an emulator, say."""
        return []

    def judge(self, case: Case, outcome: Outcome) -> str | None:
        """Why the case failed, or None."""
        return case.complaint(outcome)

    def expand(self, text: str, toolchain: Toolchain) -> str:
        places = {"runtime": self.runtime, "llvm": toolchain.lib, "root": ROOT, "python": sys.executable}
        return re.sub(r"\{(\w+)\}", lambda match: str(places.get(match[1], match[0])), text)

    def run(self, build: Build, case: Case, **settings: str) -> tuple[Outcome, str]:
        """Runs a case once, with further settings. Also gives a shell command that does the same."""
        own = {name: self.expand(value, build.toolchain) for name, value in case.env.items()}
        env = self.environment(build) | own | settings
        command = [self.expand(word, build.toolchain) for word in case.command] or [str(build.executable)]
        command = [*self.prefix(build), *command, *case.name.split()]
        changed = [f"{name}={shlex.quote(value)}" for name, value in env.items() if os.environ.get(name, "") != value]
        return execute(command, env, build.executable.parent, self.seconds), " ".join([*changed, shlex.join(command)])

    def test(self, build: Build, case: Case, title: str) -> Result:
        outcome, command = self.run(build, case)
        if outcome.status == NOT_COMPILED:
            return Result("skipped", title)
        complaint = self.judge(case, outcome)
        return Result("passed", title) if complaint is None else failure(title, complaint, outcome, command)


class Host(Platform):
    """Tests the tests: with offloading disabled a case must fail, or it would prove nothing about a device."""

    name = "host"
    features = Platform.features - {"large", "mistake"}
    seconds = 10.0  # some cases fail here by hanging, as when a kernel's barrier binds to the host's team

    def applies(self, program: Program, case: Case) -> bool:
        return super().applies(program, case) and not case.passes_on_host and program.library != "each"

    def run(self, build: Build, case: Case, **settings: str) -> tuple[Outcome, str]:
        return super().run(build, case, OMP_TARGET_OFFLOAD="disabled")

    def judge(self, case: Case, outcome: Outcome) -> str | None:
        return None if case.complaint(outcome) else "it passes without a device"


def failure(title: str, complaint: str, outcome: Outcome, command: str) -> Result:
    output = (outcome.stdout + outcome.stderr).splitlines()
    if len(output) > 40:
        output[25:-15] = ["..."]
    return Result("failed", title, "\n    ".join([complaint, *output, f"$ {command}"]))


def builds(platform: Platform, program: Program, toolchain: Toolchain, releases: Sequence[int]) -> Iterator[Build]:
    source = program.source
    flags = ["-O1", f"-I{TESTS}", *(platform.expand(flag, toolchain) for flag in program.flags)]
    executable = platform.compile(toolchain, source, source.stem, flags)
    for other in map(Toolchain, releases) if program.library == "each" else [toolchain]:
        library = None
        if program.library:
            library = platform.compile(other, source, "library.so", [*flags, "-DLIBRARY", "-shared", "-fPIC"])
        yield Build(program, toolchain, executable, library, other)


def test_program(platform: Platform, program: Program, release: int, options: argparse.Namespace) -> list[Result]:
    name = f"{os.path.relpath(program.source, ROOT)} [{platform.name} {release}]"
    cases = [case for case in program.cases if platform.applies(program, case) and re.search(options.case, case.name)]
    results = [Result("skipped", f"{name} {case.name}") for case in cases if release not in case.releases]
    cases = [case for case in cases if release in case.releases]
    if not cases:
        return results
    try:
        for build in builds(platform, program, Toolchain(release), options.releases or platform.releases):
            platform.check_build(build)
            pair = f"with library {build.library_toolchain.version}" if program.library == "each" else ""
            for case in cases:
                results.append(platform.test(build, case, " ".join(filter(None, [name, pair, case.name, case.label]))))
    except BuildError as error:
        results.append(Result.not_built(name, error))
    return results


def tally(batches: Iterable[list[Result]], *, verbose: bool = False) -> int:
    """Prints the failures as they come, and then the totals. Gives the exit status."""
    counts: Counter[str] = Counter()
    for results in batches:
        for result in results:
            counts[result.verdict] += 1
            if result.verdict == "failed":
                print(f"FAILED {result.title}: {result.detail}", flush=True)
            elif verbose:
                print(result.verdict, result.title, flush=True)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return int(counts["failed"] > 0 or counts["passed"] == 0)


def main(platforms: Callable[[Path], Sequence[Platform]], description: str | None = None) -> int:
    """Runs the tests that the command line names. `platforms` gets the folder of the runtime."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("paths", type=Path, nargs="*", default=[TESTS], help="programs or folders (default: test-c)")
    add_runtime_option(parser)
    parser.add_argument("--releases", type=int, nargs="+", choices=RELEASES, metavar="N", help="of Clang")
    parser.add_argument("--case", default="", metavar="REGEX", help="only the cases whose names match")
    parser.add_argument("--platform", default="", metavar="REGEX", help="only the platforms whose names match")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="also list the cases that did not fail")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # many cases abort on purpose
    found = programs.find(options.paths)
    jobs = [
        (platform, program, release)
        for platform in platforms(options.runtime)
        if re.search(options.platform, platform.name)
        for release in options.releases or platform.releases
        for program in found
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        batches = pool.map(lambda job: test_program(job[0], job[1], job[2], options), jobs)
        return tally(batches, verbose=options.verbose)


if __name__ == "__main__":
    sys.exit(main(lambda runtime: [Platform(runtime), Host(runtime)], __doc__))
