"""Tests of `omptarget profile` and LIBOMPTARGET_PROFILE."""

import json
import shutil
import signal
from pathlib import Path
from typing import Any
from unittest.mock import ANY

from tools.harness.case import RUNTIME, SOURCES, Case, build, marked_line

IN, OUT = "in[0:COUNT]", "out[0:COUNT]"
RELEASED = SOURCES / "profiles-0.1.0"


def program() -> Path:
    return build("waste.c", "-g")


class Profile(Case):
    def profile(self, case: str, *options: str, status: int = 0) -> Any:
        self.omptarget("profile", "--json", "--report", "report", *options, "--", program(), case, status=status)
        return json.loads((self.folder / "report").read_text())

    def waste(self, case: str) -> dict[tuple[str, str], int]:
        found = self.profile(case)["waste"]
        return {(finding["kind"], finding["name"] or finding["routine"]): finding["count"] for finding in found}

    def events(self, name: str, phase: str) -> list[Any]:
        return [event for event in json.loads((self.folder / name).read_text())["traceEvents"] if event["ph"] == phase]

    def spans(self, name: str) -> list[Any]:
        return self.events(name, "X")

    def test_rows_have_counts_and_bytes_by_line_and_variable(self) -> None:
        rows = self.profile("mapped_in_a_loop")["rows"]
        self.assertEqual({row["place"]["line"] for row in rows}, {marked_line("waste.c", "add")})
        data = {(row["operation"], row["name"]): (row["count"], row["bytes"]) for row in rows if row["bytes"]}
        expected = [
            ("allocation", IN),
            ("allocation", OUT),
            ("to_device", IN),
            ("to_device", OUT),
            ("from_device", OUT),
        ]
        self.assertEqual(data, dict.fromkeys(expected, (5, 20000)))
        self.assertEqual([row["count"] for row in rows if row["operation"] == "kernel"], [5])
        self.assertTrue(all(row["nanoseconds"] > 0 for row in rows))

    def test_each_kind_of_waste(self) -> None:
        repeats = [("sent_again", IN), ("sent_back", OUT), ("repeated_allocation", IN), ("repeated_allocation", OUT)]
        self.assertEqual(self.waste("mapped_in_a_loop"), dict.fromkeys(repeats, 4))
        self.assertEqual(self.waste("only_read"), {("returned_unchanged", "table"): 1})
        unused = [("unused_transfer", "spare"), ("unused_transfer", "early")]
        unused += [("unused_allocation", "spare"), ("unused_allocation", "idle")]
        self.assertEqual(self.waste("never_used"), dict.fromkeys(unused, 1))

    def test_what_only_looks_like_waste(self) -> None:
        self.assertEqual(self.waste("mapped_once"), {})
        self.assertEqual(self.waste("reached_by_pointer"), {})
        self.assertEqual([name for kind, name in self.waste("scratch") if kind == "sent_again"], ["kept"])
        self.assertEqual(self.waste("reset"), {("sent_again", "counts"): 3, ("unused_transfer", "counts"): 1})

    def test_a_routine_has_the_line_of_its_call(self) -> None:
        found = {(it["kind"], it["place"]["line"], it["count"]) for it in self.profile("routines", "-o", "t")["waste"]}
        allocate, copy = marked_line("waste.c", "allocate"), marked_line("waste.c", "copy")
        self.assertEqual(found, {("repeated_allocation", allocate, 4), ("sent_again", copy, 4)})
        self.assertIn(f"{SOURCES}/waste.c:{copy}", [span["args"]["place"] for span in self.spans("t")])

    def test_a_fortran_construct_has_its_line(self) -> None:
        self.omptarget("profile", "--json", "--report", "report", "--", build("steps.f90", "-g"))
        report = json.loads((self.folder / "report").read_text())
        rows = [row for row in report["rows"] if row["name"]]
        sent = {(row["place"]["line"], row["name"]): row["count"] for row in rows if row["operation"] == "to_device"}
        first, second, third = (marked_line("steps.f90", mark) for mark in ("first", "second", "third"))
        self.assertEqual(sent.keys(), {(first, "density"), (second, "density"), (third, "pressure")})
        self.assertEqual((sent[first, "density"], sent[second, "density"]), (3, 1))
        self.assertEqual({row["place"]["file"] for row in rows}, {str(SOURCES / "steps.f90")})
        self.assertEqual({row["place"]["function"] for row in rows if row["operation"] == "kernel"}, {"main"})
        # The last kernel reaches its array through a descriptor, which is no waste either.
        self.assertEqual({waste["name"] for waste in report["waste"]}, {"density"})

    def test_profiles_of_the_first_release_open_whole(self) -> None:
        """Release 0.1.0 wrote each profile, and printed the JSON report that lies beside it."""
        profiles = sorted(RELEASED.glob("*.json"))
        self.assertEqual(len(profiles), 4)
        for released in profiles:
            then, now = (
                json.loads(released.with_suffix(".report").read_text()),
                self.report("profile", "-o", "t", released),
            )
            for field in ("processes", "totals", "wasted_nanoseconds"):
                self.assertEqual(now[field], then[field])
            self.assertCountEqual(now["rows"], then["rows"])
            # The old advice could change a result, and the file holds too little for an exact edit.
            self.assertCountEqual(
                [{**waste, "fix": None} for waste in now["waste"]],
                [{**waste, "fix": None, "is_noise": ANY} for waste in then["waste"]],
            )
            self.assertEqual([waste for waste in now["waste"] if "'target data" in waste["fix"]], [])
            before, after = (json.loads(path.read_text()) for path in (released, self.folder / "t"))
            self.assertEqual(after["traceEvents"], before["traceEvents"])
            self.assertEqual(after["omptarget"]["processes"], before["omptarget"]["processes"])
            self.assertCountEqual(after["omptarget"]["rows"], before["omptarget"]["rows"])
        ranks = self.report("profile", *RELEASED.glob("job.*.json"))["imbalance"]
        self.assertEqual([it["most"] for it in ranks if it["measure"] == "copies"], [{"rank": 0, "value": 15}])

    def test_processes_with_one_pid_stay_apart(self) -> None:
        report = self.report("profile", "-o", "all.json", *[SOURCES / "profile-0.1.0.json"] * 3)
        pids = {process["pid"] for process in report["processes"]}
        self.assertEqual((len(pids), {span["pid"] for span in self.spans("all.json")}), (3, pids))

    def test_the_text_names_the_line_the_saving_and_the_fix(self) -> None:
        outcome = self.omptarget("profile", "--", program(), "mapped_in_a_loop")
        place = f"waste.c:{marked_line('waste.c', 'add')}"
        self.assertRegex(outcome.stderr, rf"% +5  19.5 KiB  from device  \S+{place}  out\[0:COUNT\]\n")
        finding = (
            r"'in\[0:COUNT\]' is sent again with the same bytes \(4 times, 15.6 KiB\)\n    fix: (give it|the edit)"
        )
        self.assertRegex(outcome.stderr, rf"{place}: [\d.]+ [num]s: {finding}")
        self.assertEqual(outcome.stdout, "")
        text = self.omptarget("profile", "--", program(), "never_used").stderr
        self.assertRegex(text, r"'(spare|idle)' is allocated, and no kernel uses it .*\n    also: '(spare|idle)'\n")
        self.assertIn("Compile with -g", self.omptarget("profile", "--", build("loaded.c")).stderr)

    def test_operations_lie_on_device_tracks_within_their_constructs(self) -> None:
        self.assertEqual(self.profile("threads_and_tasks", "-o", "t")["totals"]["kernel"]["count"], 200)
        spans = self.spans("t")
        constructs = [span for span in spans if span["cat"] == "construct"]
        self.assertEqual((len(constructs), len(spans)), (200, 1000))
        tracks = {it["tid"]: it["args"]["name"] for it in self.events("t", "M") if it["name"] == "thread_name"}
        ends = dict.fromkeys(tracks, 0.0)
        for span in (span for span in spans if span["cat"] != "construct"):
            begin, end = span["ts"] + 1e-4, span["ts"] + span["dur"] - 1e-4
            holders = [it for it in constructs if it["tid"] == span["args"]["thread"] and it["ts"] <= begin]
            self.assertLessEqual(end, holders[-1]["ts"] + holders[-1]["dur"])
            self.assertRegex(tracks[span["tid"]], r"^device 0( \(\d+\))?$")
            self.assertLessEqual(ends[span["tid"]], begin)
            ends[span["tid"]] = end

    def test_kernels_are_readable_and_memory_has_a_counter_and_a_peak(self) -> None:
        peak = self.profile("mapped_in_a_loop", "-o", "t")["peak_memory"]
        line = marked_line("waste.c", "add")
        self.assertEqual((peak["device"], peak["bytes"], peak["place"]["line"]), (0, 8000, line))
        self.assertEqual({span["name"] for span in self.spans("t") if span["cat"] == "kernel"}, {f"add:{line}"})
        levels = [(level["name"], level["args"]["bytes"]) for level in self.events("t", "C")]
        self.assertEqual(levels, [("device 0 memory", level) for level in (4000, 8000, 4000, 0) * 5])

    def test_rankings_and_the_noise_floor(self) -> None:
        for measure, first in [("bytes", "large"), ("COUNT", "frequent")]:
            report = self.profile("large_and_frequent", "--sort", measure)
            figures = [row[measure.lower()] for row in report["rows"]]
            self.assertEqual((report["rows"][0]["name"], figures), (first, sorted(figures, reverse=True)))
        loud = [(it["kind"], it["name"]) for it in report["waste"] if not it["is_noise"]]
        self.assertEqual((loud, len(report["waste"])), ([("sent_back", "frequent")], 3))
        for options, is_listed in [([], False), (["--all"], True)]:
            text = self.omptarget("profile", *options, "--", program(), "large_and_frequent").stderr
            self.assertEqual("'rare'" in text, is_listed)

    def test_waits_that_run_ahead_would_remove_and_the_causes_of_the_others(self) -> None:
        waits = self.profile("mapped_once")["waits"]
        causes = [(it["cause"], it["name"], it["count"]) for it in waits["causes"]]
        self.assertEqual((waits["removable"], waits["remaining"], causes), (6, 1, [("copy_back", OUT, 1)]))
        held = {(it["cause"], it["routine"], it["count"]) for it in self.profile("routines")["waits"]["causes"]}
        self.assertEqual(held, {("device_address", None, 5), ("device_address", "omp_target_memcpy", 5)})
        text = self.omptarget("profile", "--", program(), "mapped_once").stderr
        self.assertRegex(text, r"would remove 6 of 7 waits.*\n.*\n +1 .* out\[0:COUNT\] +a copy to the host")

    def test_imbalance_between_ranks(self) -> None:
        for rank in "01":
            launcher = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": rank}
            self.omptarget("run", program(), "uneven", status=0, LIBOMPTARGET_PROFILE="p.json", **launcher)
        spreads = {it["measure"]: it for it in self.report("profile", "p.rank0.json", "p.rank1.json")["imbalance"]}
        self.assertEqual((spreads["kernels"]["most"], spreads["kernels"]["imbalance"]), ({"rank": 1, "value": 15}, 1.5))
        self.assertEqual([spreads["peak_memory_bytes"][end]["value"] for end in ("least", "most")], [8001, 16001])
        text = self.omptarget("profile", "p.rank0.json", "p.rank1.json").stdout
        self.assertRegex(text, r"5 \(rank 0\) +10 +15 \(rank 1\) +1.50  kernels")

    def test_a_process_that_ends_early_is_counted_whole(self) -> None:
        for case, status, kernels, early in [
            ("worker_leaves_by_exit", 0, 101, 1),
            ("worker_cannot_write", 0, 3, 0),
            ("is_terminated", -signal.SIGTERM, 5, 1),
        ]:
            report = self.profile(case, "-o", "t", status=status)
            self.assertEqual(report["totals"]["kernel"]["count"], kernels)
            self.assertEqual(sum(span["cat"] == "kernel" for span in self.spans("t")), kernels)
            self.assertEqual(sum(process.get("is_cut_short", False) for process in report["processes"]), early)

    def test_a_terminated_job_leaves_a_journal_that_stands_in_for_its_profile(self) -> None:
        self.omptarget("run", program(), "is_terminated", status=-signal.SIGTERM, LIBOMPTARGET_PROFILE="p.json")
        [journal] = self.folder.glob("p.json.*.journal")
        for files in (["p.json"], [journal.name], ["p.json", journal.name]):
            self.assertEqual(self.report("profile", *files)["totals"]["kernel"]["count"], 5)
        self.assertIn("note: the process ended early", self.omptarget("profile", "p.json").stdout)
        self.omptarget("run", program(), "only_read", LIBOMPTARGET_PROFILE="p.json")
        self.assertEqual(self.report("profile", "p.json")["totals"]["kernel"]["count"], 1)
        self.assertEqual(list(self.folder.glob("*.journal")), [journal])
        journal.write_bytes(journal.read_bytes()[:500])
        outcome = self.omptarget("profile", "p.json", journal, status=125)
        self.assertRegex(outcome.stderr + outcome.stdout, "(?s)is not a whole journal.*1 kernel")

    def test_exit_in_a_signal_handler(self) -> None:
        self.assertEqual(len(self.profile("workers_exit_in_a_handler")["processes"]), 11)

    def test_no_control_character_reaches_the_terminal(self) -> None:
        text = self.omptarget("profile", "--", program(), "odd_file_name").stderr
        text += self.omptarget("profile", "absent\x1b[2J", status=125).stderr
        self.assertEqual(("\x1b" in text, text.count(r"odd\u{1b}[2J.c") > 5), (False, True))

    def test_a_forked_child_counts_only_its_own_work(self) -> None:
        report = self.profile("forks")
        self.assertEqual((len(report["processes"]), report["totals"]["kernel"]["count"]), (2, 2))

    def test_libraries_that_close_and_work_at_exit_are_counted(self) -> None:
        self.env["TEST_LIBRARY"] = str(build("loaded.c", "-g", "-shared", "-fPIC"))
        for case, function in [("reopens_a_library", "on_host"), ("offloads_at_exit", "add")]:
            kernels = [row for row in self.profile(case)["rows"] if row["operation"] == "kernel"]
            self.assertEqual([(row["place"]["function"], row["count"]) for row in kernels], [(function, 2)])

    def test_a_failed_construct_leaves_the_profile_so_far(self) -> None:
        self.assertEqual(self.profile("fails", status=-signal.SIGABRT)["totals"]["kernel"]["count"], 1)

    def test_a_long_run_is_counted_whole_in_bounded_memory(self) -> None:
        self.execute(
            program(), "long_run", LD_LIBRARY_PATH=f"{RUNTIME}:{self.env['LD_LIBRARY_PATH']}", LIBOMPTARGET_PROFILE="t"
        )
        report = self.report("profile", "t")
        self.assertEqual(report["totals"]["to_device"]["count"], 750000)
        self.assertGreater(report["processes"][0]["shortest_span_nanoseconds"], 0)

    def test_ranks_have_their_own_files_which_merge(self) -> None:
        odd = self.folder / 'a "quoted" \\ name'
        shutil.copy(program(), odd)
        for rank in "01":
            launcher = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": rank}
            self.omptarget("run", "--bind", odd, "mapped_once", status=0, LIBOMPTARGET_PROFILE="p.json", **launcher)
        report = self.report("profile", "-o", "all.json", "p.rank1.json", "p.rank0.json")
        self.assertEqual([(it["rank"], it["program"]) for it in report["processes"]], [(0, odd.name), (1, odd.name)])
        self.assertEqual(report["totals"]["kernel"]["count"], 10)
        self.assertEqual(self.report("profile", "all.json"), report)
        kernels = sorted((span["ts"], span["pid"]) for span in self.spans("all.json") if span["cat"] == "kernel")
        self.assertEqual([pid for _, pid in kernels], [it["pid"] for it in report["processes"] for _ in range(5)])
        self.assertIn("name another", self.omptarget("profile", "-o", "all.json", "all.json", status=125).stderr)

    def test_bad_files_are_named_before_the_run(self) -> None:
        outcome = self.omptarget("profile", "-o", "no/folder", "--", "echo", "ran", status=125)
        self.assertEqual((outcome.stdout, "cannot write no/folder" in outcome.stderr), ("", True))
        self.assertIn("put -- before it", self.omptarget("profile", program(), status=125).stderr)
        outcome = self.omptarget("run", program(), "mapped_once", LIBOMPTARGET_PROFILE="no/folder")
        self.assertRegex(outcome.stderr, "^omptarget warning: LIBOMPTARGET_PROFILE: cannot write .*no/folder")
        self.assertIn("did not use the offload runtime", self.omptarget("profile", "--", "true").stderr)
