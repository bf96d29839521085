"""Tests of OMPT and the logs. One program and one tool run on this runtime and on LLVM's."""

import re
from itertools import groupby
from pathlib import Path

from tools.harness.case import LLVM, RUNTIME, SOURCES, Case, build
from tools.harness.compiler import Compiler
from tools.harness.process import Outcome


def tool() -> Path:
    source = SOURCES / "tool.c"
    return Compiler().build(
        [f"clang-{LLVM.version}", "-shared", "-fPIC", str(source)], source, "tool.so", LLVM.search_path
    )


class Story(Case):
    def story(self, runtime: Path | None, **settings: str) -> Outcome:
        return self.execute(build("story.c", "-g"), status=0, LD_LIBRARY_PATH=LLVM.library_path(runtime), **settings)


class Ompt(Story):
    def events(self, runtime: Path | None, mode: str) -> list[str]:
        text = self.story(runtime, OMP_TOOL_LIBRARIES=str(tool()), TOOL_MODE=mode).stdout
        lines = [line for line in text.splitlines() if not line.startswith("omptarget")]
        if runtime:
            self.assertEqual([line for line in lines if line.startswith("BROKEN")], [])
        return lines

    def comparable(self, runtime: Path | None, mode: str) -> list[str]:
        # LLVM's starts the devices that are not used, and gives `enter data` no id in the plain callback.
        own = re.compile(r"(initialize|finalize) device=[1-9]|BROKEN: task && id")
        lines = [line for line in self.events(runtime, mode) if not own.match(line)]
        # It also does not know the new address before an allocation's end.
        lines = [
            it if it.startswith("endpoint=2") else re.sub(r"(type=1 .*):\w+ bytes", r"\1 bytes", it) for it in lines
        ]
        # It copies back in the reverse order.
        runs = groupby(lines, lambda line: "data type=3" in line)
        return [line for is_download, run in runs for line in (sorted(run) if is_download else run)]

    def test_the_events_are_llvms_and_in_its_order(self) -> None:
        for mode in ("plain", "emi"):
            with self.subTest(mode=mode):
                ours = self.comparable(RUNTIME, mode)
                self.assertEqual(ours, self.comparable(None, mode))
                self.assertEqual(ours[-2:], ["finalize device=0", "the tool ends"])

    def test_what_a_linked_tool_may_rely_on(self) -> None:
        program = build("linked_tool.c")
        for case in self.execute(program, status=77).stdout.split():
            self.omptarget("run", program, case)
        # Without a CPU image, or with this setting, no other part of the runtime sees tasks being made.
        self.omptarget("run", program, "deferred_constructs", LIBOMP_NUM_HIDDEN_HELPER_THREADS="3")

    def test_the_trace_has_what_the_callbacks_tell(self) -> None:
        told = [line for line in self.events(RUNTIME, "plain") if re.match("target|data|submit", line)]
        traced = self.events(RUNTIME, "trace")
        records = [line.removeprefix("record ") for line in traced if line.startswith("record ")]
        self.assertEqual(records, [re.sub(r" device=.*", "", line) for line in told])
        self.assertEqual(traced[-2:], ["finalize device=0", "the tool ends"])

    def test_a_tool_steers_the_trace(self) -> None:
        lines = self.events(RUNTIME, "plain paused trace")
        self.assertEqual(
            [line for line in lines if re.match("record|flushed", line)], ["record submit teams=1", "flushed"]
        )

    def test_the_lives_of_images_and_devices(self) -> None:
        settings = {"OMP_TOOL_LIBRARIES": str(tool()), "TOOL_MODE": ""}
        settings["TEST_LIBRARY"] = str(build("loaded.c", "-shared", "-fPIC"))
        for case, life in [
            ("reopens_a_library", "initialize load load unload load unload finalize"),
            ("offloads_at_exit", "initialize load finalize initialize finalize"),
        ]:
            text = self.omptarget("run", build("waste.c", "-g"), case, status=0, **settings).stdout
            self.assertEqual(text.replace(" device=0\n", " "), f"{life} the tool ends\n")

    def test_nowait_constructs_of_several_threads(self) -> None:
        settings = {"OMP_TOOL_LIBRARIES": str(tool()), "TOOL_MODE": "emi trace"}
        text = self.omptarget("run", build("waste.c", "-g"), "threads_and_tasks", status=0, **settings).stdout
        self.assertNotIn("BROKEN", text)
        self.assertEqual(text.count("target kind=9 endpoint=2 device=0 from program"), 200)
        self.assertEqual(text.count("record submit"), 200)


class Logs(Story):
    def log(self, runtime: Path | None, bits: int) -> list[str]:
        outcome = self.story(runtime, LIBOMPTARGET_INFO=str(bits))
        text = outcome.stderr if bits else outcome.stdout
        return re.sub(r"0x[0-9a-f]{16}", "ADDRESS", text.replace(f"{SOURCES}/", "")).splitlines()

    def test_arguments_and_mappings_read_as_llvms(self) -> None:
        # The size of a value that is passed in a register is not kept.
        theirs = [
            line.replace("firstprivate(scale)[4]", "firstprivate(scale)[0]") for line in self.log(None, 0x1 | 0x8)
        ]
        self.assertEqual(self.log(RUNTIME, 0x1 | 0x8), theirs)

    def test_tables_read_as_llvms(self) -> None:
        self.assertEqual(sorted(self.log(RUNTIME, 0x4)), sorted(self.log(None, 0x4)))
        self.assertEqual(self.log(RUNTIME, 0), self.log(None, 0))

    def test_copies_read_as_llvms(self) -> None:
        # LLVM's names the mapping and not the list item, and for a routine's copy some other variable.
        ours, theirs = [line.removesuffix("[0:10]") for line in self.log(RUNTIME, 0x20)], self.log(None, 0x20)
        self.assertEqual(sorted(ours[:-2]), sorted(theirs[:-2]))
        self.assertEqual(ours[-2:], [line.replace("Name=counter", "Name=unknown") for line in theirs[-2:]])

    def test_counts_read_as_llvms(self) -> None:
        def changes(runtime: Path | None) -> list[str]:
            return sorted(line.split(", Name=")[0] for line in self.log(runtime, 0x2) if "cremented" in line)

        self.assertEqual(changes(RUNTIME), changes(None))

    def test_key_phrases_are_llvms(self) -> None:
        program = build("phrases.c", "-g")
        for case, status, bits, phrase in [
            ("attaches", 0, 0x10, r'^"PluginInterface" device 0 info: Launching kernel'),
            ("attaches", 0, 0x20, r"host to device, .* Size=8, Name=samples$"),
            ("partly_present", -6, 0, r"^omptarget message: explicit extension not allowed"),
            ("partly_present", -6, 0, r"^omptarget message: device mapping required by 'present' map .* \(80 bytes\)$"),
            ("partly_present", -6, 0, r"fatal error 1: failure of target construct while offloading is mandatory\n\Z"),
        ]:
            for runtime in (RUNTIME, None):
                settings = {"LD_LIBRARY_PATH": LLVM.library_path(runtime), "LIBOMPTARGET_INFO": str(bits)}
                outcome = self.execute(program, case, status=status, OMP_TARGET_OFFLOAD="default", **settings)
                self.assertRegex(outcome.stderr, re.compile(phrase, re.MULTILINE))

    def test_a_semicolon_in_a_path_stays_out_of_a_name(self) -> None:
        log = self.omptarget("run", build("phrases.c", "-g"), "odd_path", LIBOMPTARGET_INFO="1").stderr
        self.assertRegex(log, r"at one;two.c:\d+:1 with 1 arguments:\n.*: tofrom\(value\)\[4\]")

    def test_data_without_a_counterpart_is_named(self) -> None:
        self.assertEqual(
            self.log(RUNTIME, 0x40)[0],
            "omptarget device 0 info: variable nothing does not have a valid device counterpart",
        )

    def test_the_debug_log_tells_how_a_device_was_chosen(self) -> None:
        for value in ("1", " On ", "2"):
            text = self.story(RUNTIME, LIBOMPTARGET_DEBUG=value).stderr
            self.assertRegex(
                text, r"(?s)debug: opening \S+rtl.*debug: device 0 is .*debug: device 0 has loaded image 0"
            )
        self.assertNotIn("debug:", self.story(RUNTIME, LIBOMPTARGET_DEBUG="0").stderr)
        self.assertIn("warning: LIBOMPTARGET_DEBUG", self.story(RUNTIME, LIBOMPTARGET_DEBUG="loud").stderr)
