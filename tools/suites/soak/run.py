"""Runs tools/suites/soak/soak.c, and checks that it loses nothing and that what the process holds stays flat."""

import argparse
import random
import signal
import statistics
import sys
from pathlib import Path

from tools import ROOT
from tools.harness.process import Outcome, execute
from tools.harness.programs import describe
from tools.harness.runner import TESTS, Platform, add_runtime_option, environment_for
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain
from tools.suites.mock import variants

SOURCES = ROOT / "tools/suites/soak"
CPU_DEVICES, MOCK_DEVICES = 3, 1
LIBRARY_RELEASES = (SYSTEM_RELEASE, 14)
# In less time the warm-up is too brief for threads and tables to reach their size, and only descriptors are judged.
SHORTEST_FOR_FLATNESS = 120
# How far a figure's median may exceed the warm-up's. The pools fill further when the machine is less busy.
RISE_AT_WORK = 2
# The figures, in the program's order, and how far each may rise with the pools emptied: a fixed amount, plus one per
# added thread. A burst of `nowait` constructs starts a few, each with a stack and records of its own.
RISES_AT_REST = {
    "resident memory, KiB": (8 << 10, 1 << 10),
    "heap in use, KiB": (4 << 10, 1 << 10),
    "threads": (24, 0),
    "file descriptors": (0, 0),
    "memory mappings": (20, 4),
}


def build(runtime: Path) -> list[Path]:
    """The program and its libraries."""
    platform = Platform(runtime)
    flags = ["-O1", "-g", "-pthread", f"-I{TESTS}"]
    files = [platform.compile(Toolchain(SYSTEM_RELEASE), SOURCES / "soak.c", "soak", flags)]
    for mark, release in enumerate(LIBRARY_RELEASES, 1):
        flags = ["-O1", "-shared", "-fPIC", f"-DMARK={mark}"]
        files.append(platform.compile(Toolchain(release), SOURCES / "library.c", "library.so", flags))
    return files


def run(runtime: Path, seconds: float, seed: int) -> Outcome:
    program, *libraries = build(runtime)
    env = environment_for(Toolchain(SYSTEM_RELEASE), runtime) | {
        "LIBOMPTARGET_CPU_DEVICES": str(CPU_DEVICES),
        "LIBOMPTARGET_PLUGIN_PATH": str(variants(runtime)),
        "MOCK_DEVICES": str(MOCK_DEVICES),
        "MOCK_STAGING_BYTES": "64K",
        "KMP_MALLOC_POOL_INCR": "32K",  # by default libomp's heap grows by a megabyte for each thread, at any time
    }
    # The program's own alarm finds a hang long before this limit.
    return execute([str(word) for word in (program, seconds, seed, *libraries)], env, program.parent, seconds + 600)


def records(outcome: Outcome, kind: str) -> list[list[str]]:
    return [line.split()[1:] for line in outcome.stdout.splitlines() if line.startswith(f"{kind} ")]


def loss(outcome: Outcome) -> str | None:
    if outcome.status != 0:
        return "a round never ended" if outcome.status == -signal.SIGALRM else describe(outcome.status)
    if outcome.stdout.count("mappings table empty") != CPU_DEVICES + MOCK_DEVICES:
        return "a mapping is left"
    return "there is a message" if outcome.stderr else None


def show_holdings(outcome: Outcome, is_long: bool) -> list[str]:
    """Prints a table, and gives what has grown too much."""
    holdings, grown = records(outcome, "holdings"), []

    def medians(name: str) -> list[int]:
        column = 1 + list(RISES_AT_REST).index(name)
        phases = ("warm-up", "middle", "late", "warm", "end")
        return [statistics.median_high(int(it[column]) for it in holdings if it[0] == phase) for phase in phases]

    *_, threads_before, threads_after = medians("threads")
    print(f"{'':22}{'median between rounds':>30}{'with the pools emptied':>26}")
    print(f"{'':22}{'warm-up':>10}{'middle':>10}{'last third':>11}{'after warm-up':>15}{'at end':>10}")
    for name, (in_any_case, for_each_thread) in RISES_AT_REST.items():
        first, middle, late, warm, end = medians(name)
        rise = in_any_case + for_each_thread * (threads_after - threads_before)
        print(f"{name:22}{first:10}{middle:10}{late:11}{warm:15}{end:10}")
        has_grown = max(middle, late) > first * RISE_AT_WORK or end - warm > rise
        if has_grown and (is_long or rise == 0):
            grown.append(name)
    return grown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_runtime_option(parser)
    parser.add_argument("--seconds", type=float, default=300, help="(default: 300)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31), help="(default: a new one)")
    options = parser.parse_args()
    print(f"Soaking for {options.seconds:g} s, with seed {options.seed}", flush=True)
    outcome = run(options.runtime, options.seconds, options.seed)
    if complaint := loss(outcome):
        lines = (outcome.stdout + outcome.stderr).splitlines()
        print(*(line for line in lines if not line.startswith(("holdings ", "runs "))), sep="\n")
        print(f"FAILED: {complaint}")
        return 1
    for name, count in records(outcome, "runs"):
        print(f"{int(count):12,} {name.replace('_', ' ')}")
    print("Every result is right, and no mapping is left.")
    if grown := show_holdings(outcome, options.seconds >= SHORTEST_FOR_FLATNESS):
        print(f"FAILED: not flat: {'; '.join(grown)}")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main())
