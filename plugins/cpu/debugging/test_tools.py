"""gdb, Valgrind, AddressSanitizer and perf see into CPU kernels, with no setting."""

import unittest
from pathlib import Path

from tools.harness.case import LLVM, RUNTIME, Case
from tools.harness.runner import Platform
from tools.suites.memcheck.run import Sanitized

SOURCE = Path(__file__).resolve().with_name("overrun.c")


def place(mark: str) -> str:
    lines = SOURCE.read_text().splitlines()
    return f"overrun.c:{next(number for number, line in enumerate(lines, 1) if line.endswith(f'// {mark}'))}"


class Tools(Case):
    def setUp(self) -> None:
        super().setUp()
        self.env |= {
            "LD_LIBRARY_PATH": LLVM.library_path(RUNTIME),
            "TMPDIR": str(self.folder),
            "PATH": LLVM.search_path,
        }
        self.env |= {"DEBUGINFOD_URLS": "", "HOME": str(self.folder)}
        self.program = Platform(RUNTIME).compile(LLVM, SOURCE, "overrun", ["-O1", "-gdwarf-4"])

    def images_left(self) -> list[Path]:
        return list(self.folder.glob("omptarget-image-*"))

    def test_gdb_stops_in_a_kernel_and_finds_its_caller(self) -> None:
        commands = ["break relax if i == 0", "run", "backtrace", "delete", "continue"]
        words = [word for command in commands for word in ("-ex", command)]
        output = self.execute("gdb", "-nx", "-batch", *words, "--args", self.program, "0").stdout
        self.assertRegex(output, rf"(?s)#0 +relax .*{place('READ')}.*__omp_offloading.* in main .*{place('LAUNCH')}")
        self.assertIn("exited normally", output)
        self.assertEqual(self.images_left(), [])

    def test_valgrind_names_the_line_of_an_overrun(self) -> None:
        valgrind = ("valgrind", "--quiet", "--error-exitcode=9", self.program)
        self.assertEqual(self.execute(*valgrind, "0").stderr, "")
        report = self.execute(*valgrind, "1", status=9).stderr
        self.assertRegex(report, rf"(?s)Invalid read of size 8\n[^\n]*{place('READ')}.*0 bytes after a block")
        self.assertEqual(self.images_left(), [])

    def test_address_sanitizer_names_the_line_of_an_overrun(self) -> None:
        program = Sanitized(RUNTIME).compile(LLVM, SOURCE, "overrun", ["-O1", "-g"])
        self.execute(program, "0", ASAN_OPTIONS="detect_leaks=0")
        report = self.execute(program, "1", status=1).stderr
        self.assertRegex(report, rf"(?s)heap-buffer-overflow.*#0 [^\n]* in relax [^\n]*{place('READ')}")

    def test_perf_names_a_kernels_function(self) -> None:
        if "refused" in self.execute("sh", "-c", "perf record -e cpu-clock:u -o trial true || echo refused").stdout:
            self.skipTest("the system does not allow perf")
        self.execute("perf", "record", "-e", "cpu-clock:u", "-o", "samples", self.program, "0", "200000")
        self.assertRegex(
            self.execute("perf", "report", "-i", "samples", "--stdio").stdout, r"omptarget-image-\S+ +\[\.\] relax"
        )


if __name__ == "__main__":
    unittest.main()
