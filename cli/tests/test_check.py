"""Tests of how `omptarget check` reports. What it finds is tested with test-c/mistakes."""

import json
import signal
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tools.harness.case import COMMAND, SOURCES, Case, build, marked_line

INCOMPLETE = 5


def program(*flags: str) -> str:
    return str(build("findings.c", "-g", *flags))


def line_of(mark: str) -> int:
    return marked_line("findings.c", mark)


class Checked(Case):
    def text(self, case: str, *options: str, status: int = 0) -> list[str]:
        return self.omptarget("check", *options, "--", program(), case, status=status).stderr.splitlines()

    def json(self, *words: str | Path, status: int = 0) -> Any:
        self.omptarget("check", "--json", "--report", "report", *words, status=status)
        return json.loads((self.folder / "report").read_text())


class Coverage(Checked):
    def assert_gap(self, words: list[str], status: int, cause: str, last_line: str) -> None:
        report = self.json("--", *words, status=status)
        self.assertEqual(([gap["cause"] for gap in report["unchecked"]], report["is_complete"]), ([cause], not status))
        self.assertRegex(self.omptarget("check", "--", *words, status=status).stderr.splitlines()[-1], last_line)

    def test_a_whole_run_says_so(self) -> None:
        report = self.json("--", program(), "correct")
        self.assertEqual((report["is_complete"], report["unchecked"]), (True, []))
        self.assertEqual(self.text("correct"), ["omptarget check: nothing found"])
        self.assertIn("nothing to check", self.omptarget("check", "true").stderr)

    def test_lost_findings(self) -> None:
        self.assert_gap([program(), "full_disk"], INCOMPLETE, "lost-findings", "incomplete: findings were lost")

    def test_a_killed_process_whose_script_succeeds(self) -> None:
        words = ["sh", "-c", '"$0" is_killed; true', program()]
        self.assert_gap(words, INCOMPLETE, "cut-short", "incomplete: the run was cut short in 1 process")

    def test_a_worker_that_skips_the_checks_at_exit(self) -> None:
        self.assert_gap([program(), "worker_leaves_early"], 0, "partial-checks", "partial: 1 process ended without")
        self.text("worker_leaves_early", "--fail-on", "note", status=INCOMPLETE)

    def test_offload_code_that_reaches_no_device(self) -> None:
        self.assert_gap([program(), "no_device"], INCOMPLETE, "no-device", "incomplete: the program used no device")

    def test_a_skipped_check_fails_until_it_is_accepted(self) -> None:
        words = [program("-fopenmp-force-usm"), "correct"]
        self.assert_gap(words, INCOMPLETE, "skipped-checks", "incomplete: some checks were skipped")
        (self.folder / "rules").write_text("fewer-checks\n")
        self.assertIn("incomplete", self.omptarget("check", "--suppress", "rules", *words).stderr)

    def test_sigterm_whether_or_not_the_program_catches_it(self) -> None:
        for case, status in [("waits", -signal.SIGTERM), ("catches_sigterm", INCOMPLETE)]:
            words, pipe = [str(COMMAND), "check", program(), case], subprocess.PIPE
            with subprocess.Popen(words, stdout=pipe, stderr=pipe, env=self.env, text=True) as process:
                assert process.stdout
                process.stdout.readline()
                process.terminate()
                self.assertRegex(process.communicate(timeout=60)[1], "no finding so far; .*cut short by signal 15")
                self.assertEqual(process.returncode, status)


class Findings(Checked):
    def test_a_directive_has_one_finding_that_names_each_variable(self) -> None:
        report = self.json("--", program(), "five_leaks", status=4)
        [finding] = report["findings"]
        names = ["first", "second", "third", "fourth", "fifth"]
        self.assertCountEqual([part["variable"] for part in [finding, *finding["also"]]], names)
        text = "\n".join(self.text("five_leaks", status=4))
        self.assertEqual((text.count("warning:"), [name for name in names if f"'{name}'" not in text]), (1, []))

    def test_a_header_names_the_callers_that_leak(self) -> None:
        for level in ("-O0", "-O2"):
            [finding] = self.json("--", program(level), "leaks_through_a_header", status=4)["findings"]
            self.assertEqual(finding["location"]["line"], marked_line("wrappers.h", "keep"))
            callers = [(Path(caller["file"]).name, caller["line"]) for caller in finding["callers"]]
            self.assertCountEqual(callers, [("findings.c", line_of(f"{it} caller")) for it in ("first", "second")])

    def test_a_kernel_names_its_caller(self) -> None:
        text = "\n".join(self.text("error_and_warning", status=3))
        self.assertRegex(text, rf"findings.c:{line_of('reads')}:\d+: note: called from here")

    def test_fail_on(self) -> None:
        for case, choice, status in [
            ("five_leaks", "error", 0),
            ("five_leaks", " Error,NEVER_RELEASED", 4),
            ("error_and_warning", "never-released", 4),
            ("error_and_warning", "warnings", 3),
            ("error_and_warning", "never", 0),
            ("full_disk", "error", INCOMPLETE),
        ]:
            self.text(case, "--fail-on", choice, status=status)
        self.assertIn("stale-data", self.text("correct", "--fail-on", "stale", status=2)[0])

    def test_sarif(self) -> None:
        self.text("error_and_warning", "--sarif", "log", status=3)
        [run] = json.loads((self.folder / "log").read_text())["runs"]
        places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
        pairs = zip(run["results"], places, strict=True)
        found = [(it["ruleId"], it["level"], at["region"]["startLine"]) for it, at in pairs]
        expected = [
            ("uninitialised-read", "error", line_of("unwritten")),
            ("never-released", "warning", line_of("leak")),
        ]
        self.assertEqual([it for it in found if it in expected], expected)
        self.assertEqual({unquote(at["artifactLocation"]["uri"]) for at in places}, {f"file://{SOURCES}/findings.c"})
        self.assertEqual({rule["id"] for rule in run["tool"]["driver"]["rules"]}, {it[0] for it in found})
        self.text("full_disk", "--sarif", "log", status=INCOMPLETE)
        [run] = json.loads((self.folder / "log").read_text())["runs"]
        self.assertFalse(run["invocations"][0]["executionSuccessful"])

    def test_gdb_stops_at_the_first_finding_that_is_shown(self) -> None:
        script = ["gdb", "-batch", "-ex", "run", "-ex", "backtrace", "--args", program(), "error_and_warning"]
        stopped = self.omptarget("check", "--trap", "--", *script, status=3).stdout
        self.assertRegex(stopped, rf"(?s)SIGTRAP.*read_unwritten \(\) at \S+findings.c:{line_of('unwritten')}")
        (self.folder / "rules").write_text("variable=counts\n")
        # With no input, gdb quits at the first stop, so the warning at exit shows that the error has not stopped it.
        outcome = self.omptarget("check", "--gdb", "--suppress", "rules", *script[-2:], status=255)
        self.assertRegex(outcome.stdout + outcome.stderr, r"(?s)SIGTRAP.*\[never-released\]")


class Suppressions(Checked):
    def left(self, rules: bytes, case: str, status: int) -> Any:
        (self.folder / "rules").write_bytes(rules)
        return self.json("--suppress", "rules", "--", program(), case, status=status)

    def test_a_file_as_people_save_it(self) -> None:
        clean = f"# Known\nnever-released variable=first\n\nvariable=counts at=findings.c:{line_of('unwritten')}\n"
        for rules in [
            clean.encode(),
            clean.upper().replace("\n", " \r\n").encode("utf-8-sig"),
            clean.replace("=", " = ").replace(" ", "\t ").rstrip().encode("utf-16"),
        ]:
            report = self.left(rules, "error_and_warning", 0)
            self.assertEqual((report["findings"], report["unused_suppressions"]), ([], []))

    def test_a_rule_hides_only_its_variable_or_caller(self) -> None:
        report = self.left(b"variable=f*\nstale-data\n", "five_leaks", 4)
        [finding] = report["findings"]
        self.assertCountEqual([part["variable"] for part in [finding, *finding["also"]]], ["second", "third"])
        self.assertEqual(report["unused_suppressions"], ["rules:2"])
        [finding] = self.left(b"caller='findings.c:keep(first*'", "leaks_through_a_header", 4)["findings"]
        self.assertEqual([caller["line"] for caller in finding["callers"]], [line_of("second caller")])

    def test_a_bad_line_is_named_before_the_run(self) -> None:
        for line, cause in [("stale", "no such kind"), ("line=3", "none of"), ("at='a", "quote"), ("at=", "no value")]:
            (self.folder / "rules").write_text(f"# Known\n{line}\n")
            outcome = self.omptarget("check", "--suppress", "rules", "echo", "ran", status=125)
            self.assertRegex(outcome.stdout + outcome.stderr, f"^omptarget error: rules:2: .*{cause}")

    def test_a_written_file_hides_its_run_and_nothing_new(self) -> None:
        rules = self.folder / "rules"
        rules.write_text("# Ours\nbad-free")
        self.text("error_and_warning", "--write-suppressions", "rules", status=3)
        self.assertRegex(self.text("error_and_warning", "--suppress", "rules")[-1], r"nothing found \(\d suppressed\)")
        both = ["--suppress", "rules", "--write-suppressions", "rules"]
        [finding] = self.json(*both, program(), "five_leaks", status=4)["findings"]
        self.assertEqual(len(finding["also"]), 4)
        written = rules.read_text()
        for case in ("five_leaks", "error_and_warning"):
            self.text(case, *both)
        self.assertEqual((rules.read_text(), written[:16]), (written, "# Ours\nbad-free\n"))
