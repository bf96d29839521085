"""Builds random nests of OpenMP constructs, and checks that the device runtime computes what libomp does.

Each program runs twice for each number of threads: on a CPU device, and with offloading disabled, which runs the same
regions on libomp. Every result is an integer that OpenMP defines, so the two outputs must be equal.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.harness.compiler import Compiler
from tools.harness.process import execute
from tools.harness.runner import add_runtime_option, environment_for
from tools.installers.toolchain import RELEASES, SYSTEM_RELEASE, Toolchain

FOLDER = ROOT / "build/test/nests"
KERNELS = 12
THREADS = (1, 2, 3, 4, 7, 16)
PROLOGUE = """\
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
typedef unsigned long word;
enum { CELLS = 64 };
#pragma omp declare target
static word mix(word a, word b) { a = (a ^ b * 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9; return a ^ a >> 29; }
static void add(word *cells, word place, word value) {
  __atomic_fetch_add(&cells[place % CELLS], mix(place, value), __ATOMIC_RELAXED);
}
#pragma omp end declare target
#pragma omp declare reduction(plus : word : omp_out += omp_in) initializer(omp_priv = 0)
"""
MAIN = """\
int main(int count, char **words) {
  int n = atoi(words[1]), on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  fprintf(stderr, "%s\\n", on_host ? "host" : "device");
  for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
    // The first run of a region differs from the later ones, which know its history.
    for (int run = 0; run < 3; run++) {
      word cells[CELLS] = {0}, hash = 0;
      kernels[k](cells, n, 1 + (n + k) % 5, run == 1 ? 0 : 1);
      for (int i = 0; i < CELLS; i++) hash = mix(hash, cells[i]);
      printf("kernel%zu run %d: %lx\\n", k, run, hash);
    }
  }
}
"""


@dataclass(frozen=True)
class Loop:
    head: str
    collapse: str
    # An expression that differs between iterations.
    value: str


class Writer:
    """With `asks`, kernels get their counts from clauses and use them. Without, no result depends on a count."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.asks = seed % 2 == 0
        self.names = 0
        self.is_in_teams = False

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def maybe(self, text: str, chance: float = 0.5) -> str:
        return text if self.random.random() < chance else ""

    def loop(self, most: int, *, may_collapse: bool = True) -> Loop:
        kind = self.random.choice(["int", "unsigned", "long", "unsigned long", "short"])
        index, step, first = self.name("i"), self.random.choice([1, 1, 1, 2, 7]), self.random.randint(8, 20)
        # `full` is 0 in one run, which empties some loops.
        end = f"{first} + {self.random.randint(1, most) * step}{self.maybe(' * full', 0.3)}"
        if self.random.random() < 0.3:
            head = f"for ({kind} {index} = {end}; {index} > {first}; {index} -= {step})"
        else:
            head = f"for ({kind} {index} = {first}; {index} < {end}; {index} += {step})"
        if may_collapse and self.random.random() < 0.25:
            inner = self.name("j")
            return Loop(
                f"{head} for (int {inner} = -1; {inner} < 2; {inner}++)", " collapse(2)", f"({index} * 3 + {inner})"
            )
        return Loop(head, "", index)

    def schedule(self) -> str:
        kind = self.random.choice(["", "static", "static", "dynamic", "guided", "runtime", "auto"])
        if kind in ("static", "dynamic", "guided"):
            kind += self.maybe(f", {self.random.choice([1, 1, 2, 5, 64, 100000])}", 0.6)
        # libomp may lose a `lastprivate` value where threads steal chunks from each other.
        modifier = "monotonic: " if kind.startswith(("dynamic", "guided", "runtime")) else ""
        return f" schedule({modifier}{kind})" if kind else ""

    def reduction(self, value: str) -> tuple[str, str, str, str]:
        """A declaration, a clause, a statement for the loop and an expression for the result."""
        name = self.name("r")
        if self.random.random() < 0.25:
            return (
                f"word {name}[3] = {{1, 2, 3}};",
                f" reduction(+ : {name})",
                f"{name}[(word){value} % 3] += {value};",
                f"mix({name}[0], mix({name}[1], {name}[2]))",
            )
        operator = self.random.choice(["+", "^", "max", "plus"])
        statement = {"^": "{0} ^= {1};", "max": "{0} = {0} > {1} ? {0} : {1};"}.get(operator, "{0} += {1};")
        return f"word {name} = 5;", f" reduction({operator} : {name})", statement.format(name, f"mix({value}, 1)"), name

    def mark(self, value: str = "0") -> str:
        return f"add(cells, {self.random.randrange(1000)} + {value}, {value});"

    def mark_by_each_thread(self) -> str:
        numbers = "mix(omp_get_thread_num(), mix(omp_get_num_threads(), mix(omp_get_team_num(), omp_get_num_teams())))"
        levels = "omp_get_level() * 100 + omp_get_active_level() * 10 + omp_in_parallel()"
        ancestors = "omp_get_ancestor_thread_num(1) * 100 + omp_get_team_size(1) + omp_get_team_size(9)"
        return self.mark(f"({self.random.choice([numbers, levels, ancestors])})") if self.asks else ""

    def worksharing_loop(self, directive: str, shared: list[str], after: list[str], *, nests: bool) -> str:
        """Adds to the declarations that go before the parallel region, and to the statements that go after it."""
        is_ordered = self.random.random() < 0.2
        loop, schedule = self.loop(60), self.schedule()
        clauses, body = schedule + loop.collapse, self.mark(loop.value)
        if self.asks and "static, " in schedule:
            body += self.mark(f"mix({loop.value}, omp_get_thread_num())")
        if is_ordered:
            shared.append(f"word {(name := self.name('o'))} = 0;")
            after.append(self.mark(name))
            clauses += " ordered"
            body += f"\nif ({loop.value} % 5) {{\n#pragma omp ordered\n{name} = mix({name}, {loop.value});\n}}"
        elif nests and self.random.random() < 0.2:
            body += self.parallel(nests=False)
        if self.random.random() < 0.5:
            declaration, clause, statement, result = self.reduction(loop.value)
            shared.append(declaration)
            after.append(self.mark(result))
            clauses, body = clauses + clause, body + statement
        if self.random.random() < 0.3:
            shared.append(f"word {(name := self.name('l'))} = 9;")
            after.append(self.mark(name))
            clauses, body = f"{clauses} lastprivate({name})", f"{body}{name} = {loop.value};"
        nowait = self.maybe(" nowait") if directive == "for" else ""
        return f"\n#pragma omp {directive}{clauses}{nowait}\n{loop.head} {{ {body}\n}}\n"

    def construct(self, shared: list[str], after: list[str], *, nests: bool) -> str:
        name = self.name("v")
        match self.random.choice(["for", "for", "for", "single", "copy", "sections", "critical", "phases", "each"]):
            case "for":
                return self.worksharing_loop("for", shared, after, nests=nests)
            case "single":
                directive = self.random.choice(["single", "single nowait", "master", "masked"])
                return f"\n#pragma omp {directive}\n{self.mark()}\n"
            case "copy":
                copy = f"word {name} = 0;\n#pragma omp single copyprivate({name})\n{name} = 77;"
                return f"{copy}\nif ({name} != 77) {self.mark()}\n"
            case "sections":
                sections = "".join(f"#pragma omp section\n{self.mark()}\n" for _ in range(self.random.randint(1, 6)))
                return f"\n#pragma omp sections{self.maybe(' nowait')}\n{{\n{sections}}}\n"
            case "critical":
                shared.append(f"volatile word {name} = 0;")
                after.append(self.mark(name))
                critical = f"#pragma omp critical{self.maybe(f'({name})')}\n{name} = {name} + i;"
                return f"\n#pragma omp for nowait\nfor (int i = 0; i < 40; i++) {{\n{critical}\n}}\n"
            case "phases":
                shared.append(f"word {name}[20] = {{0}};")
                write = f"#pragma omp for nowait schedule(static, 1)\nfor (int i = 0; i < 20; i++) {name}[i] = i + 1;"
                read = f"#pragma omp for nowait\nfor (int i = 0; i < 20; i++) {self.mark(f'{name}[19 - i]')}"
                return f"\n{write}\n#pragma omp barrier\n{read}\n"
            case _:
                return self.mark_by_each_thread()

    def parallel(self, *, nests: bool) -> str:
        shared: list[str] = []
        after: list[str] = []
        # In a region that such a clause makes inactive, libomp gives wrong numbers for the teams.
        clauses = self.maybe("" if self.asks and self.is_in_teams else " if(parallel : full)", 0.15)
        if not nests:
            clauses += " num_threads(2)"
        elif self.asks or self.random.random() < 0.3:
            clauses += " num_threads(n)"
        if self.random.random() < 0.4:
            region = self.worksharing_loop(f"parallel for{clauses}", shared, after, nests=nests)
        else:
            constructs = [self.construct(shared, after, nests=nests) for _ in range(self.random.randint(1, 4))]
            region = f"\n#pragma omp parallel{clauses}\n{{ {''.join(constructs)} }}\n"
        return f"{{ {' '.join(shared)} {region} {' '.join(after)} }}"

    def teams_kernel(self) -> str:
        self.is_in_teams = True
        counts = (
            " num_teams(teams) thread_limit(n)" if self.asks else self.maybe(" num_teams(teams * 20) thread_limit(64)")
        )
        is_combined = self.random.random() < 0.6
        loop = self.loop(3000 if is_combined else 12)
        distribution = self.maybe(
            f" dist_schedule(static{self.maybe(f', {self.random.choice([1, 3, 40])}', 0.8)})", 0.3
        )
        clauses, body = distribution + loop.collapse, self.mark(loop.value)
        if self.asks and ", " in distribution:
            body += self.mark(f"mix({loop.value}, omp_get_team_num())")
        if is_combined:
            # With this schedule, a team of one thread skips iterations on libomp.
            schedule = self.schedule().replace("static, 1)", "static, 3)")
            threads = " num_threads(n)" if self.asks else self.maybe(" num_threads(n * 8)", 0.3)
            clauses = f" parallel for{self.maybe(' simd', 0.3) if not self.asks else ''}{clauses}{schedule}{threads}"
        else:
            body += self.parallel(nests=True)
        declaration, reduction, statement, result = self.reduction(loop.value)
        if self.random.random() < 0.4:
            reduction, statement = "", ""
        last = self.maybe("last", 0.3)
        body += statement + (f"last = {loop.value};" if last else "")
        before, after = f"{declaration} word last = 9;", f"{self.mark(result)} {self.mark('last')}"
        mapped = f"map(cells[0 : CELLS], last, {declaration.split()[1].partition('[')[0]})"
        if last:
            teams = f"#pragma omp teams distribute{clauses}{counts}{reduction} lastprivate(last)"
            target = f"#pragma omp target {mapped}\n{teams}"
        elif self.random.random() < 0.6:
            target = f"#pragma omp target teams distribute{clauses}{counts}{reduction} {mapped}"
        else:
            # Several statements in `teams` leave the launch without a trip count.
            first = f"#pragma omp distribute\nfor (int i = 0; i < 9; i++) {self.mark('i')}"
            second = f"#pragma omp distribute{clauses}{reduction if is_combined else ''}\n{loop.head} {{ {body} }}"
            return f"{before}\n#pragma omp target teams{counts}{reduction} {mapped}\n{{\n{first}\n{second}\n}}\n{after}"
        return f"{before}\n{target}\n{loop.head} {{ {body} }}\n{after}"

    def plain_kernel(self) -> str:
        self.is_in_teams = False
        # Without a device the region runs in the host's task, so the last call undoes the first.
        levels = f"omp_set_max_active_levels({self.random.choice([1, 2])});"
        regions = "".join(self.parallel(nests=True) for _ in range(self.random.randint(1, 2)))
        return f"#pragma omp target map(cells[0 : CELLS])\n{{ {levels} {regions} omp_set_max_active_levels(1); }}"

    def program(self) -> str:
        bodies = [self.teams_kernel() if self.random.random() < 0.6 else self.plain_kernel() for _ in range(KERNELS)]
        parameters = "(word *cells, int n, int teams, int full)"
        kernels = "".join(f"static void kernel{k}{parameters} {{\n{body}\n}}\n" for k, body in enumerate(bodies))
        table = f"static void (*kernels[]){parameters} = {{{', '.join(f'kernel{k}' for k in range(KERNELS))}}};\n"
        return PROLOGUE + kernels + table + MAIN


def differences(seed: int, release: int, runtime: Path, counts: list[int]) -> Iterator[str | None]:
    """For each number of threads, None or what went wrong."""
    toolchain, source, writer = Toolchain(release), FOLDER / f"nest{seed}-{release}.c", Writer(seed)
    text = writer.program()
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    command = toolchain.command(source, "-O1", "-w", runtime=runtime)
    program = Compiler().build(command, source, source.stem, toolchain.search_path)
    for threads in counts:
        schedule = ("static,3", "monotonic:dynamic", "guided,2")[(seed + threads) % 3]
        # libomp limits all teams together to this many threads. Only a program that asks for numbers can notice.
        most = 8 * threads if writer.asks else threads
        settings = {"OMP_NUM_THREADS": str(threads), "OMP_SCHEDULE": schedule, "KMP_TEAMS_THREAD_LIMIT": str(most)}
        # libomp 14 aborts on some of these programs, and the system's serves the older releases too.
        env = environment_for(Toolchain(SYSTEM_RELEASE) if toolchain.has_runtime else toolchain, runtime) | settings
        ours, libomps = (
            execute([str(program), str(threads)], env | side, FOLDER, 120)
            for side in ({"LIBOMPTARGET_DEBUG": "1"}, {"OMP_TARGET_OFFLOAD": "disabled"})
        )
        wrong = [line for line in ours.stdout.splitlines() if line not in libomps.stdout.splitlines()]
        title = f"{source} with {threads} threads"
        if ours.status or libomps.status or None in (ours.status, libomps.status):
            yield f"{title}: status {ours.status} on the device, and {libomps.status} on libomp"
        elif "on its own threads" not in ours.stderr or "\ndevice\n" not in ours.stderr or "host" not in libomps.stderr:
            yield f"{title}: it did not run where it should"
        else:
            yield f"{title}: {', '.join(wrong[:4])}" if wrong else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_runtime_option(parser)
    parser.add_argument("--releases", type=int, nargs="+", choices=RELEASES, default=[SYSTEM_RELEASE], metavar="N")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2, help="programs for each release (default: %(default)s)")
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS, metavar="N")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    jobs = [(options.first + seed, release) for release in options.releases for seed in range(options.count)]
    passed: Counter[bool] = Counter()
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda job: list(differences(job[0], job[1], options.runtime, options.threads)), jobs):
            passed.update(difference is None for difference in found)
            print(*(f"FAILED {difference}\n" for difference in found if difference), sep="", end="", flush=True)
    print(f"{passed[True]} passed, {passed[False]} failed")
    return int(passed[False] > 0)


if __name__ == "__main__":
    sys.exit(main())
