"""Times small constructs here and on LLVM 19, over a driver that costs nothing. `make bench-cuda` calls it."""

import argparse
import os
import statistics
from pathlib import Path

from tools import ROOT
from tools.cuda.tests import Editing, relabel
from tools.gpu.borrowed import REFERENCE
from tools.harness import runner
from tools.harness.process import execute
from tools.harness.programs import Program
from tools.harness.runner import Build

# Each workload of bench/overhead.c, its count, and how many times faster than LLVM it should be.
WORKLOADS = (("launch", 200_000, None), ("resident", 50_000, None), ("roundtrip", 100_000, 12))


class Instant(Editing):
    driver = "instant"

    def nanoseconds(self, build: Build, workload: str, count: int, runtime: Path | None) -> float:
        """One operation's time on the runtime in that folder (None: LLVM's)."""
        env = self.environment(build) | {"LD_LIBRARY_PATH": f"{REFERENCE.library_path(runtime)}:{self.driver_folder}"}
        del env["OMP_WAIT_POLICY"]
        outcome = execute([str(build.executable), workload, str(count)], env, build.executable.parent, self.seconds)
        if outcome.status != 0:
            raise SystemExit(f"{workload} failed on {runtime or 'LLVM'}: {outcome.stderr}")
        return float(outcome.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runner.add_runtime_option(parser)
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 100), metavar="N", help="runs on each side")
    options = parser.parse_args()
    platform = Instant(options.runtime)
    source = ROOT / "bench/overhead.c"
    executable = platform.compile(REFERENCE, source, source.stem, ["-O2", "-pthread"])
    built = Build(Program(source), REFERENCE, executable, None, REFERENCE)
    print(f"Load average {os.getloadavg()[0]:.1f}. The figures mean little unless the machine is quiet.")
    # LLVM 19 reads only the older header.
    with platform.edited(built, lambda cubin: relabel(cubin, 7)) as build:
        for workload, count, goal in WORKLOADS:
            pairs = [
                [platform.nanoseconds(build, workload, count, runtime) for runtime in (None, options.runtime)]
                for _ in range(options.rounds)
            ]
            llvm, ours = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(theirs / own for theirs, own in pairs)
            print(
                f"{workload}: LLVM {llvm:.0f} ns, ours {ours:.0f} ns, {ratio:.1f} times",
                f"(goal {goal})" if goal else "",
            )


if __name__ == "__main__":
    main()
