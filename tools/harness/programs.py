"""Reads a test program's comments, which say how to build it, how to run it and what must happen.

docs/testing.md describes the directives.
"""

import copy
import re
import shlex
import signal
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tools.harness.process import Outcome
from tools.installers.toolchain import FLANG_RELEASES, RELEASES, is_fortran

SUFFIXES = (".c", ".cpp", ".f90")
# What a case may ask for with NEEDS. A platform runs the cases whose needs it offers.
FEATURES = {
    "checker": "`omptarget check`",
    "cpu": "the CPU plugin itself: its settings, or how its kernels behave",
    "devices": "two devices or more",
    "fork": "a forked child that offloads",
    "fortran": "Flang (implied by the file's suffix)",
    "host-memory": "kernels that run in the program's process, and touch unmapped host memory or call host code",
    "large": "much time or memory under an emulator",
    "loader": "control of how the process is loaded, or the bytes of an x86_64 program or image",
    "mistake": "leave to make a mistake on purpose",
    "mock": "the mock plugin",
    "unified": "unified shared memory",
}
DIRECTIVE = re.compile(r"\s*(?://|!) ([A-Z][A-Z-]+):(.*)")
COMMENT = re.compile(r"\s*(//|!(?!\$))")
CASE = re.compile(r"CASE\((\w+)\)")
ANY_LINES = "..."
# Short forms, in a pattern, of phrases that scripts match.
PREFIXES = ("omptarget", '"PluginInterface"')
PHRASES = {
    "{fatal}": "^omptarget fatal error 1: failure of target construct while offloading is mandatory$",
    "{absent map}": "device mapping required by 'present' map type modifier does not exist for host address 0x",
}


@dataclass
class Case:
    """One run of a program."""

    name: str = ""  # the program's argument, if not empty
    label: str = ""  # tells apart the runs of one name
    needs: set[str] = field(default_factory=set)
    releases: set[int] = field(default_factory=lambda: set(RELEASES))
    env: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    status: int = 0
    stdout: list[str] = field(default_factory=list)
    stderr: list[str] = field(default_factory=list)
    passes_on_host: bool = False

    def apply(self, directive: str, text: str) -> None:
        match directive:
            case "NEEDS":
                if unknown := set(text.split()) - FEATURES.keys():
                    raise ValueError(f"{min(unknown)} is no feature")
                self.needs.update(text.split())
            case "RELEASES":
                self.releases &= parse_releases(text)
            case "ENV" | "RUN":
                for setting in shlex.split(text):
                    name, value = setting.split("=", 1)
                    self.env[name] = value
            case "COMMAND":
                self.command = shlex.split(text)
            case "EXIT":
                self.status = -signal.SIGABRT if text == "abort" else int(text)
            case "STDOUT":
                self.stdout.append(text)
            case "STDERR":
                self.stderr.append(re.sub(r"\{[a-z ]+\}", lambda match: PHRASES[match[0]], text))
            case "PASSES-ON-HOST":
                self.passes_on_host = True
            case _:
                raise ValueError(f"{directive} is no directive here")

    def complaint(self, outcome: Outcome) -> str | None:
        """How the outcome differs from what the comments expect."""
        if outcome.status != self.status:
            return f"{describe(outcome.status)}, not {describe(self.status)}"
        messages = [line for line in outcome.stderr.splitlines() if line.startswith(PREFIXES)]
        return mismatch(self.stderr, messages) or mismatch([ANY_LINES, *self.stdout], outcome.stdout.splitlines())


@dataclass
class Program:
    source: Path
    flags: list[str] = field(default_factory=list)
    # None, or which releases also build the file as a library: the program's ("same") or each in turn ("each").
    library: str | None = None
    cases: list[Case] = field(default_factory=list)


def describe(status: int | None) -> str:
    if status is None:
        return "out of time"
    return signal.Signals(-status).name if status < 0 else f"exit {status}"


def mismatch(patterns: list[str], lines: list[str]) -> str | None:
    """Each pattern must be found in a line of its own, in order. Other lines need an ANY_LINES among the patterns.

    A pattern is one regular expression, or several joined by ` && `, which the line may hold in any order.
    """
    wanted = [pattern for pattern in patterns if pattern != ANY_LINES]
    for line in lines:
        if wanted and all(re.search(part, line) for part in wanted[0].split(" && ")):
            wanted.pop(0)
        elif ANY_LINES not in patterns:
            return f"a line does not match /{wanted[0]}/" if wanted else "a message that was not expected"
    return f"no line matches /{wanted[0]}/" if wanted else None


def parse_releases(text: str) -> set[int]:
    """Releases and ranges, such as `14 16-18 22-`."""
    releases: set[int] = set()
    for word in text.split():
        first, dash, last = word.partition("-")
        releases.update(range(int(first or RELEASES[0]), int(last or RELEASES[-1] if dash else first) + 1))
    return releases


def runs(common: Case, directives: Iterable[tuple[str, str]]) -> list[Case]:
    """Each RUN starts a run. Directives before the first apply to every run."""
    base, cases = copy.deepcopy(common), []
    for directive, text in directives:
        if directive == "RUN":
            cases.append(copy.deepcopy(base))
            cases[-1].label = text
        (cases[-1] if cases else base).apply(directive, text)
    return cases or [base]


def read(source: Path) -> Program:
    program, common = Program(source), Case()
    if is_fortran(source):
        common.needs, common.releases = {"fortran"}, set(FLANG_RELEASES)
    lines = source.read_text().splitlines()

    def directives(first: int, end: int) -> list[tuple[str, str]]:
        marks = (number + 1 for number in range(end, len(lines)) if lines[number].endswith(" HERE"))
        here = rf"{re.escape(source.name)}:{next(marks, 0)}\b"
        found = filter(None, map(DIRECTIVE.fullmatch, lines[first:end]))
        return [(match[1], match[2].strip().replace("{here}", here)) for match in found]

    code = [number for number, line in enumerate(lines) if not COMMENT.match(line)]
    heading = []
    for directive, text in directives(0, code[0]):
        if directive == "FLAGS":
            program.flags += shlex.split(text)
        elif directive == "LIBRARY" and text in ("same", "each"):
            program.library = text
        else:
            heading.append((directive, text))
    for previous, number in zip(code, code[1:], strict=False):
        if match := CASE.match(lines[number]):
            common.name = match[1]
            program.cases += runs(common, heading + directives(previous + 1, number))
    program.cases = program.cases or runs(common, heading)
    return program


def find(paths: Iterable[Path]) -> list[Program]:
    """The programs in some files and folders."""
    programs = []
    for path in paths:
        sources = sorted(file for file in path.rglob("*") if file.suffix in SUFFIXES) if path.is_dir() else [path]
        for source in sources:
            try:
                programs.append(read(source.resolve()))
            except (OSError, ValueError) as error:
                raise SystemExit(f"{source}: {error}") from error
    return programs
