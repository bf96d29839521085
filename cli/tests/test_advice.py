"""Applies the profiler's advice, word for word. The results must stay, and the waste must go."""

import json
import re
from pathlib import Path
from typing import Any

from tools.harness.case import LLVM, RUNTIME, SOURCES, Case, build, marked_line
from tools.harness.runner import Platform

SOURCE = SOURCES / "advice.c"


class Editor:
    """Edits stay within the lines that they are about, so the advice's line numbers hold throughout."""

    def __init__(self) -> None:
        self.original = ["", *SOURCE.read_text().splitlines()]
        self.lines = list(self.original)
        self.done: set[str] = set()

    def keep_mapped(self, line: int, fix: str) -> None:
        region, *_ = re.findall(r"'(target data .*?)'", fix)
        loop = max(number for number in range(line) if self.original[number].endswith("// loop"))
        self.lines[loop] = f"#pragma omp {region}\n{self.lines[loop]}"
        for update, side, at in re.findall(r"'(target update .*?)' (before|after) the construct at \S+:(\d+)", fix):
            if side == "before":
                self.lines[int(at)] = f"#pragma omp {update}\n{self.lines[int(at)]}"
            else:
                has_body = "exit data" not in self.original[int(at)]
                self.lines[int(at) + has_body] += f"\n#pragma omp {update}"

    def apply(self, waste: Any) -> bool:
        line, name, fix = waste["place"]["line"], re.escape(waste["name"]), waste["fix"]
        if "'target data" in fix:
            if fix not in self.done:
                self.keep_mapped(line, fix)
        elif "remove it from this" in fix:
            self.lines[line] = re.sub(rf"#pragma .*[( ]{name}\)$", "", self.lines[line])
        elif swaps := re.findall(r"'(\w+)' for '(\w+)'", fix):
            for new, old in swaps:
                self.lines[line] = re.sub(rf"map\({old} : ({name})\)", rf"map({new} : \1)", self.lines[line])
        else:
            return False
        self.done.add(fix)
        return True


class Advice(Case):
    def profile(self, program: Path) -> tuple[str, Any]:
        output = self.omptarget("profile", "--json", "--report", "report", "--", program).stdout
        return output, json.loads((self.folder / "report").read_text())

    def edited(self, wastes: list[Any]) -> Path:
        editor, source = Editor(), self.folder / "edited.c"
        for waste in wastes:
            editor.apply(waste)
        source.write_text("\n".join(editor.lines) + "\n")
        return Platform(RUNTIME).compile(LLVM, source, "edited", ["-g"])

    def test_each_kind_of_fix_keeps_the_results(self) -> None:
        expected, report = self.profile(build("advice.c", "-g"))
        wastes = sorted(report["waste"], key=lambda it: (it["place"]["line"], it["name"], it["kind"]))
        edits = [waste for waste in wastes if Editor().apply(waste)]
        self.assertEqual(len({waste["kind"] for waste in edits}), 6)
        without_edit = {"twofold[0:N]", "values", "line[0:N]", "line[0:N / 2]", "late"}
        self.assertEqual({waste["name"] for waste in wastes if waste not in edits}, without_edit)
        for some in (edits[::2], edits[1::2]):
            self.assertEqual(self.profile(self.edited(some))[0], expected)
        output, after = self.profile(self.edited(edits))
        self.assertEqual(output, expected)
        repeated = {waste["name"] for waste in after["waste"] if waste["kind"] == "repeated_allocation"}
        self.assertEqual(repeated, without_edit)
        gone = {"source", "field", "state", "table", "idle", "early"}
        self.assertEqual(gone & {waste["name"] for waste in after["waste"]}, set())

    def test_a_fortran_array_can_be_kept_too(self) -> None:
        expected, report = self.profile(build("advice.f90", "-g"))
        lines = ["", *(SOURCES / "advice.f90").read_text().splitlines()]
        loop, end = (marked_line("advice.f90", mark) for mark in ("loop", "end"))
        fixes = {waste["name"]: waste["fix"] for waste in report["waste"]}
        self.assertEqual(fixes.keys(), {"pressure", "density"})
        for fix in fixes.values():
            region, *updates = re.findall(r"'(target .*?)'", fix)
            lines[loop] = f"!$omp {region}\n{lines[loop]}"
            lines[end] += "\n!$omp end target data"
            lines[marked_line("advice.f90", "construct")] += "".join(f"\n!$omp {update}" for update in updates)
        (self.folder / "edited.f90").write_text("\n".join(lines) + "\n")
        output, after = self.profile(Platform(RUNTIME).compile(LLVM, self.folder / "edited.f90", "edited", ["-g"]))
        self.assertEqual((output, after["waste"]), (expected, []))
