"""Runs programs under `omptarget check`: it must find each mistake of test-c/mistakes, and no error in the others."""

import json
import re
import sys

from tools.harness import runner
from tools.harness.process import Outcome
from tools.harness.programs import ANY_LINES, Case, Program, describe, mismatch
from tools.harness.runner import Build, Platform

FINDING = re.compile(r".*: (error|warning): .* \[[a-z-]+\]")


class Checked(Platform):
    releases = (22,)
    options: tuple[str, ...] = ()

    def prefix(self, build: Build) -> list[str]:
        return [str(self.runtime.parent / "bin/omptarget"), "check", *self.options, "--"]


class Mistakes(Checked):
    """Each STDERR is one finding, and there is no other. STDOUT is matched in the output followed by the report."""

    name = "mistakes"

    def applies(self, program: Program, case: Case) -> bool:
        return "checker" in case.needs

    def judge(self, case: Case, outcome: Outcome) -> str | None:
        if outcome.status != case.status:
            return f"{describe(outcome.status)}, not {describe(case.status)}"
        findings = list(filter(FINDING.fullmatch, outcome.stderr.splitlines()))
        lines = (outcome.stdout + outcome.stderr).splitlines()
        return mismatch(case.stderr, findings) or mismatch([ANY_LINES, *case.stdout], lines)


class WithoutKeys(Mistakes):
    """The programs that include keys.h, run as on a processor without protection keys."""

    name = "without-keys"

    def applies(self, program: Program, case: Case) -> bool:
        return super().applies(program, case) and '"keys.h"' in program.source.read_text()

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {"WITHOUT_KEYS": "1"}


class Correct(Checked):
    """A test of the map rules may well leave data behind on purpose, so warnings are allowed."""

    name = "correct"
    features = frozenset({"devices", "fork", "fortran", "unified"})
    options = ("--json",)

    def judge(self, case: Case, outcome: Outcome) -> str | None:
        messages, start, rest = outcome.stderr.rpartition('{\n  "errors"')
        if not start:
            return "there is no report"
        report = json.loads(start + rest)
        if errors := [finding["message"] for finding in report["findings"] if finding["severity"] == "error"]:
            return f"a false error: {errors[0]}"
        signal = report["program"]["signal"]
        return case.complaint(Outcome(-signal if signal else report["program"]["status"], outcome.stdout, messages))


if __name__ == "__main__":
    sys.exit(runner.main(lambda runtime: [Mistakes(runtime), WithoutKeys(runtime), Correct(runtime)], __doc__))
