"""Builds generated programs with real compilers, and runs them on the CPU device, the mock and the strict device."""

import argparse
import re
import resource
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.generator import c, fortran
from tools.generator.choose import choose
from tools.generator.reduce import reduce
from tools.generator.scenario import Dialect, Language, Scenario
from tools.harness.compiler import BuildError
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform, Result, add_runtime_option, builds, environment_for, tally
from tools.installers.toolchain import FLANG_RELEASES, RELEASES, SYSTEM_RELEASE, Toolchain
from tools.suites import mock
from tools.suites.checker import Correct

SOURCES = ROOT / "build/test/generated"
LANGUAGES: tuple[Language, ...] = ("c", "fortran")
# Starting a compiler costs more than a scenario does.
SEEDS_PER_PROGRAM = 10


def write(scenarios: Sequence[Scenario], stem: str) -> Path:
    is_c = scenarios[0].dialect.language == "c"
    source = SOURCES / f"{stem}.{'c' if is_c else 'f90'}"
    SOURCES.mkdir(parents=True, exist_ok=True)
    source.write_text((c if is_c else fortran).program(scenarios))
    return source


class Peer(Platform):
    """LLVM's runtime, for a second opinion."""

    name = "llvm"

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        entries = ROOT / "bench/flang_baseline.c"
        command = [f"clang-{SYSTEM_RELEASE}", "-fPIC", "--emit-static-lib", str(entries)]
        archive = self.compiler.build(command, entries, "libbaseline.a", toolchain.search_path)
        command = toolchain.command(source, *flags, f"-L{archive.parent}", "-lbaseline")
        return self.compiler.build(command, source, name, toolchain.search_path)

    def check_build(self, build: Build) -> None:
        pass

    def environment(self, build: Build) -> dict[str, str]:
        return environment_for(build.toolchain, None)


@dataclass(frozen=True)
class Runner:
    platforms: Sequence[Platform]
    dialect: Dialect

    def test(self, scenarios: Sequence[Scenario], stem: str) -> list[Result]:
        """One result for each scenario: its first failure, if any."""
        program = Program(write(scenarios, f"{stem}-{self.dialect.release}"), ["-O0"])
        try:
            build = next(builds(self.platforms[0], program, Toolchain(self.dialect.release), []))
            self.platforms[0].check_build(build)
        except BuildError as error:
            if len(scenarios) > 1:
                return [result for scenario in scenarios for result in self.test([scenario], scenario.name)]
            return [Result.not_built(f"{program.source.relative_to(ROOT)}", error)]
        results = []
        for scenario in scenarios:
            for platform in self.platforms:
                title = f"{self.dialect.language} {scenario.name} [{platform.name} {self.dialect.release}]"
                result = platform.test(build, Case(scenario.name), title)
                if result.verdict != "passed":
                    break
            results.append(result)
        return results

    def test_seeds(self, seeds: range) -> list[Result]:
        return self.test([choose(seed, self.dialect) for seed in seeds], f"seeds_{seeds[0]}_{seeds[-1]}")

    def reduce(self, seed: int) -> None:
        scenario = choose(seed, self.dialect)
        stem = f"reduced_{seed}"

        def fails(candidate: Scenario) -> bool:
            return self.test([candidate], stem)[0].verdict == "failed"

        if fails(scenario):
            scenario = reduce(scenario, fails)
            print(
                write([scenario], f"{stem}-{self.dialect.release}"), self.test([scenario], stem)[0].detail, flush=True
            )


def main() -> int:
    parser = argparse.ArgumentParser(prog="generator", description=__doc__)
    add_runtime_option(parser)
    parser.add_argument("--first", type=int, default=1, metavar="SEED", help="default: 1")
    parser.add_argument("--count", type=int, default=20, help="of seeds (default: 20)")
    parser.add_argument("--releases", type=int, nargs="+", choices=RELEASES, default=[SYSTEM_RELEASE], metavar="N")
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--platform", default="", metavar="REGEX", help="only the platforms whose names match, or llvm")
    parser.add_argument("--reduce", type=int, metavar="SEED", help="write a small program that fails as this seed does")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    mocks = [mock for mock in mock.platforms(options.runtime) if mock.name in ("mock staging", "mock exact")]
    platforms = [Platform(options.runtime), *mocks, Correct(options.runtime)]
    platforms = [platform for platform in platforms if re.search(options.platform, platform.name)]
    if options.platform == Peer.name:
        platforms = [Peer(options.runtime)]
    if not platforms:
        parser.error(f"no platform's name matches {options.platform}")
    runners = [
        Runner(platforms, Dialect(language, release))
        for language in options.languages
        for release in options.releases
        if language == "c" or release in FLANG_RELEASES
    ]
    if options.reduce is not None:
        for runner in runners:
            runner.reduce(options.reduce)
        return 0
    seeds = range(options.first, options.first + options.count)
    batches = [seeds[start : start + SEEDS_PER_PROGRAM] for start in range(0, len(seeds), SEEDS_PER_PROGRAM)]
    jobs = [(runner, batch) for runner in runners for batch in batches]
    with ThreadPoolExecutor(options.jobs) as pool:
        return tally(pool.map(lambda job: job[0].test_seeds(job[1]), jobs))


if __name__ == "__main__":
    sys.exit(main())
