"""Runs the programs of bench/ on this runtime and on LLVM's, in turn, and prints the ratios beside the goals."""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.benchmarks import report
from tools.benchmarks.report import Comparison, Growth
from tools.harness.compiler import BuildError, Compiler
from tools.harness.process import execute
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain, is_fortran

COMPILER = Compiler(ROOT / "build/bench")
# Runs of a few milliseconds are noisy, and cheap to repeat.
STARTUP_ROUNDS = 10
MOST_GROWTH_ROUNDS = 3


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    count: int
    # How many times faster than each LLVM release it should be. The other releases do not run it.
    goals: dict[int, float | None]
    source: str = "overhead.c"


WORKLOADS = (
    Workload("axpy", "Teams loop over 1,024 elements", 40_000, {22: 10, 14: 5}, "kernels.c"),
    Workload("dot", "Teams reduction over 256 elements", 40_000, {22: 15, 14: 6}, "kernels.c"),
    Workload("nested", "Teams over 32 rows, two parallel loops in each", 3000, {22: 30, 14: 30}, "kernels.c"),
    Workload("chain", "Teams loop in a chain of nowait kernels", 10_000, {22: 2}, "kernels.c"),
    Workload("poisson", "Conjugate gradients, an iteration of 5 teams loops", 50, {22: 15, 14: None}, "poisson.c"),
    Workload("medium", "Teams loop over 65,536 elements", 8000, {22: 1.2, 14: 1}, "kernels.c"),
    Workload("alternate", "Teams loop, then a parallel loop on the host", 8000, {22: 1, 14: 1}, "kernels.c"),
    Workload("solver", "Block solver in C, serial kernels, a time step", 100, {22: 15, 14: None}, "solver.c"),
    Workload("irregular", "The like, with sections that never repeat, a visit", 20_000, {22: 15}, "irregular.c"),
    Workload("particles", "Particles in Fortran, serial kernels, a time step", 50, {22: 15}, "particles.f90"),
    Workload("launch", "Launch with one resident argument", 200_000, {22: 25, 14: 8}),
    Workload("resident", "Launch with 8 arguments among 1,000 mappings", 50_000, {22: 30, 14: 15}),
    Workload("roundtrip", "Three small arrays there and back", 50_000, {22: 20, 14: 5}),
    Workload("threads", "Round trips from a thread on each core", 30_000, {22: 20, 14: 6}),
    Workload("objects", "Map, find and unmap one of 100,000 objects", 100_000, {22: 8, 14: 3}),
    Workload("mapper", "Deep copy of one of 5,000 structs", 4, {22: 100}),
    Workload("halo", "Update one column of a 512 by 512 grid", 1000, {22: 12, 14: 8}),
    Workload("alloc", "Allocate and free device memory", 500_000, {22: 15, 14: 4}),
    Workload("bulk", "64 MiB there and back", 8, {22: 2.5, 14: 2.5}),
    Workload("startup", "A whole process with one launch", 1, {22: 5, 14: 5}),
    # The goal is "no slower", within the noise.
    Workload("triad", "Stream triad on 192 MiB, one kernel", 40, {22: 0.95, 14: 0.95}, "triad.c"),
)


@dataclass(frozen=True)
class Series:
    workload: str
    title: str
    counts: tuple[int, ...]
    # Beyond this LLVM takes too long.
    most_for_llvm: int
    in_bytes: bool = False
    limit: float | None = None


SERIES = (
    Series("objects", "Time for each mapping", (10**4, 10**5, 10**6), 10**5),
    Series("structs", "Time for each struct through a mapper", (10**3, 10**4, 10**5, 10**6), 10**3),
    Series("bookkeeping", "Bookkeeping for each mapping", (10**5, 10**6), 10**5, in_bytes=True, limit=128),
)


@functools.cache
def program(name: str, release: int) -> Path:
    """Both runtimes run this one binary, which is linked against LLVM's."""
    source = ROOT / "bench" / name
    toolchain = Toolchain(release).install()
    flags = ["-O2", "-pthread"]
    if is_fortran(source):
        entries = ROOT / "bench/flang_baseline.c"
        command = [f"clang-{release}", "-O2", "-fPIC", "--emit-static-lib", str(entries)]
        archive = COMPILER.build(command, entries, "libbaseline.a", toolchain.search_path)
        flags += [f"-L{archive.parent}", "-lbaseline"]
    return COMPILER.build(toolchain.command(source, *flags), source, source.stem, toolchain.search_path)


def measure(source: str, workload: str, count: int, release: int, runtime: Path | None) -> float:
    """The figure of one run, on the runtime in that folder (None: LLVM's)."""
    binary = program(source, release)
    command = [str(binary), *([] if binary.name == workload else [workload]), str(count)]
    # None of the caller's OpenMP settings or preloaded libraries may favour a side.
    env = {"LD_LIBRARY_PATH": Toolchain(release).library_path(runtime), "OMP_TARGET_OFFLOAD": "mandatory"}
    began = time.perf_counter_ns()
    outcome = execute(command, env, binary.parent, seconds=120)
    elapsed = time.perf_counter_ns() - began
    if outcome.status != 0:
        end = "ran out of time" if outcome.status is None else f"ended with status {outcome.status}"
        raise SystemExit(f"LD_LIBRARY_PATH={env['LD_LIBRARY_PATH']} {' '.join(command)} {end}\n{outcome.stderr}")
    return elapsed if workload == "startup" else float(outcome.stdout)


@dataclass(frozen=True)
class Bench:
    runtime: Path
    rounds: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def compare(self, workload: Workload, release: int) -> Comparison:
        run = functools.partial(measure, workload.source, workload.name, self.scaled(workload.count), release)
        rounds = self.rounds * (STARTUP_ROUNDS if workload.name == "startup" else 1)
        pairs = [(run(None), run(self.runtime)) for _ in range(rounds)]
        return Comparison(
            workload.name,
            workload.title,
            release,
            llvm=statistics.median(llvm for llvm, _ in pairs),
            ours=statistics.median(ours for _, ours in pairs),
            ratio=statistics.median(llvm / ours for llvm, ours in pairs),
            goal=workload.goals[release],
        )

    def grow(self, series: Series) -> Iterator[Growth]:
        rounds = 1 if series.in_bytes else min(self.rounds, MOST_GROWTH_ROUNDS)
        for count in series.counts:
            run = functools.partial(measure, "overhead.c", series.workload, self.scaled(count), SYSTEM_RELEASE)
            llvm = statistics.median(run(None) for _ in range(rounds)) if count <= series.most_for_llvm else None
            ours = statistics.median(run(self.runtime) for _ in range(rounds))
            yield Growth(series.title, self.scaled(count), llvm, ours, series.in_bytes)


def arguments() -> argparse.Namespace:
    names = [*(workload.name for workload in WORKLOADS), "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--runtime", type=Path, default=ROOT / "build/lib", help="the folder of this runtime")
    parser.add_argument("--rounds", type=int, default=5, help="runs on each side (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count: 0.01 for a quick trial")
    parser.add_argument("--write", action="store_true", help="renew docs/performance.md and docs/speed.svg")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"there is no workload {min(unknown)}: choose from {', '.join(names)}")
    if args.rounds < 1 or not 0 < args.scale <= 100:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 100")
    if args.write and (args.workloads or args.scale != 1):
        parser.error("--write needs every workload, at full scale")
    # The loader would fall back on LLVM's library, and time it against itself.
    if not (args.runtime / "libomptarget.so").exists():
        parser.error(f"there is no libomptarget.so in {args.runtime}: run make first")
    args.workloads = args.workloads or names
    return args


def main() -> None:
    args = arguments()
    bench = Bench(args.runtime.resolve(), args.rounds, args.scale)
    chosen = [(each, release) for each in WORKLOADS if each.name in args.workloads for release in each.goals]
    for workload, release in chosen:
        program(workload.source, release)
    print(f"Load average {os.getloadavg()[0]:.1f}. The figures mean little unless the machine is quiet.")

    comparisons, growth, short = [], [], []
    for workload, release in chosen:
        comparisons.append(found := bench.compare(workload, release))
        print(found, flush=True)
        if found.goal and found.ratio < found.goal:
            short.append(f"{workload.name} against LLVM {release}")
    for series in SERIES if "growth" in args.workloads else ():
        for point in bench.grow(series):
            growth.append(point)
            print(point, flush=True)
            if series.limit and point.ours >= series.limit:
                short.append(f"{series.workload} at {point.count:,}")
    print(f"Short of the goal: {', '.join(short)}" if short else "Every goal met")
    if args.write:
        report.write(ROOT / "docs", comparisons, growth, args.rounds)


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        raise SystemExit(str(error)) from None
