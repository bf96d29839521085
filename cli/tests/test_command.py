"""Tests of `omptarget run`, `devices` and `inspect`, of where reports go, and of the help."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess

from tools.harness.case import COMMAND, RELEASES, RUNTIME, SOURCES, Case, build, marked_line
from tools.installers.toolchain import Toolchain

CPU_PLUGIN = f"libomptarget.rtl.{os.uname().machine}.so"


class Run(Case):
    def test_no_search_path_brings_in_another_runtime(self) -> None:
        for release in RELEASES:
            for tags in ("disable", "enable"):
                with self.subTest(release=release, tags=tags):
                    program = build(
                        "loaded.c", f"-Wl,--{tags}-new-dtags,-rpath,{Toolchain(release).lib}", release=release
                    )
                    outcome = self.omptarget("run", "--", program, LD_LIBRARY_PATH="")
                    self.assertEqual(outcome.stderr, "")
                    self.assertIn(CPU_PLUGIN, outcome.stdout)
                    self.assertEqual([line for line in outcome.stdout.splitlines() if str(RUNTIME) not in line], [])

    def test_the_users_preloads_and_sanitizer_options_are_kept(self) -> None:
        settings = {"LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
        outcome = self.omptarget("run", "printenv", *settings, status=0, **settings)
        self.assertRegex(outcome.stdout, rf"^libm.so.6:{RUNTIME}/.*\nverify_asan_link_order=0:detect_leaks=0\n$")

    def test_a_script_may_set_its_own_library_path(self) -> None:
        script = f'LD_LIBRARY_PATH={Toolchain(22).lib} exec "$0"'
        outcome = self.omptarget("run", "sh", "-c", script, build("loaded.c"))
        self.assertNotIn("libLLVM", outcome.stdout)

    def test_an_installation_with_a_space_in_its_name(self) -> None:
        prefix = self.folder / "my tools"
        shutil.copytree(RUNTIME, prefix / "lib/omptarget", symlinks=True)
        (prefix / "bin").mkdir()
        shutil.copy(COMMAND, prefix / "bin")
        (self.folder / "link").symlink_to(prefix / "bin/omptarget")
        for release in RELEASES:
            program = build("loaded.c", f"-Wl,--disable-new-dtags,-rpath,{Toolchain(release).lib}", release=release)
            outcome = self.execute(self.folder / "link", "run", program, LD_LIBRARY_PATH="")
            self.assertEqual(outcome.stderr, "")
            self.assertEqual([line for line in outcome.stdout.splitlines() if str(prefix) not in line], [])
        shutil.rmtree(prefix / "lib")
        self.assertIn("no libomptarget.so", self.execute(self.folder / "link", "run", "true", status=125).stderr)

    def test_arguments_and_status_pass_through(self) -> None:
        for subcommand in ("run", "profile"):
            script = 'printf "[%s]" "$@"; exit 7'
            outcome = self.omptarget(subcommand, "--", "sh", "-c", script, "-", "a b", "--json", "", status=7)
            self.assertEqual(outcome.stdout, "[a b][--json][]")
            self.omptarget(subcommand, "--", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
            self.assertIn("cannot run ./absent", self.omptarget(subcommand, "--", "./absent", status=127).stderr)
            self.omptarget(subcommand, "--", SOURCES / "loaded.c", status=126)

    def test_a_program_that_is_not_found_gets_a_hint(self) -> None:
        (self.folder / "job").write_text("#!/absent/shell\n")
        (self.folder / "job").chmod(0o755)
        for word, hint in [("job", "put ./"), ("./job", "interpreter"), ("A=1", "variables"), ("ls -l", "separate")]:
            self.assertIn(hint, self.omptarget("run", word, status=127).stderr)

    def test_signals_reach_the_program(self) -> None:
        for subcommand in ("run", "profile"):
            script = "trap 'exit 42' TERM; echo ready; while :; do sleep 0.05; done"
            words = [str(COMMAND), subcommand, "--", "sh", "-c", script]
            with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                assert process.stdout
                process.stdout.readline()
                process.terminate()
                self.assertEqual(process.wait(60), 42)

    def test_run_ahead_sets_its_variable(self) -> None:
        for options, value in [(["--run-ahead"], "1\n"), (["--run-ahead=ALL", "--"], "all\n"), ([], "0\n")]:
            outcome = self.omptarget("run", *options, "printenv", "LIBOMPTARGET_RUN_AHEAD", LIBOMPTARGET_RUN_AHEAD="0")
            self.assertEqual(outcome.stdout, value)
        self.assertIn("1, all", self.omptarget("run", "--run-ahead=most", "true", status=2).stderr)

    def test_each_rank_takes_its_own_device(self) -> None:
        uids = [device["uid"] for device in self.report("devices")["devices"] if device["kind"] == "cpu"]
        program = build("waste.c", "-g")
        slurm = {"SLURM_STEP_ID": "0", "SLURM_PROCID": "9", "SLURM_LOCALID": "3"}
        for settings, place in [
            ({}, 0),
            (slurm, 3),
            ({"SLURM_PROCID": "9", "SLURM_LOCALID": "3"}, 0),
            (slurm | {"OMPI_COMM_WORLD_RANK": "6", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}, 2),
            ({"PMI_RANK": "5", "MPI_LOCALRANKID": str(len(uids) + 1)}, 1),
            (slurm | {"OMP_AVAILABLE_DEVICES": "2,1"}, 1),
        ]:
            outcome = self.omptarget("run", "--bind", program, "which_device", status=0, **settings)
            self.assertEqual(outcome.stdout, f"1 {uids[place]}\n", settings)
        outcome = self.omptarget("run", program, "fails", status=-signal.SIGABRT, **slurm)
        self.assertIn("omptarget message: [rank 9] device mapping required", outcome.stderr)


class Devices(Case):
    def test_the_devices_are_those_that_a_program_sees(self) -> None:
        cpus = [device for device in self.report("devices")["devices"] if device["kind"] == "cpu"]
        seen = self.omptarget("run", build("waste.c", "-g"), "which_device").stdout
        self.assertEqual(seen, f"{len(cpus)} {cpus[0]['uid']}\n")
        self.assertGreater(cpus[0]["memory_bytes"], 0)
        self.assertIn(cpus[-1]["uid"], self.omptarget("devices").stdout)

    def test_a_plugin_without_devices_says_why(self) -> None:
        (self.folder / "libomptarget.rtl.broken.so").write_text("no library")
        plugins = self.report("devices", LIBOMPTARGET_PLUGIN_PATH=str(self.folder))["plugins"]
        self.assertEqual((plugins[0]["name"], plugins[0]["device_count"]), ("broken", 0))
        self.assertIn("too short", plugins[0]["reason"])
        self.assertTrue(all(bool(plugin["reason"]) != bool(plugin["device_count"]) for plugin in plugins))

    def test_colour_is_for_terminals(self) -> None:
        def on_terminal(**settings: str) -> bytes:
            reader, writer = pty.openpty()
            subprocess.run([COMMAND, "devices"], stdout=writer, env={"TERM": "xterm", **settings}, check=True)
            os.close(writer)
            with contextlib.closing(os.fdopen(reader, "rb", buffering=0)) as terminal:
                return terminal.read(100)

        self.assertIn(b"\x1b[", on_terminal())
        self.assertNotIn(b"\x1b", on_terminal(NO_COLOR="1"))
        self.assertNotIn("\x1b", self.omptarget("devices").stdout)


class Inspect(Case):
    def test_every_release_and_kind_of_binary(self) -> None:
        for release in RELEASES:
            for flags in (
                ["-s", "-no-pie"],
                ["-shared", "-fPIC"],
                [f"-Wl,--enable-new-dtags,-rpath,{Toolchain(release).lib}"],
            ):
                with self.subTest(release=release, flags=flags):
                    report = self.report("inspect", build("loaded.c", *flags, release=release))
                    self.assertEqual([image["clang"] for image in report["images"]], [release])
                    self.assertEqual(report["images"][0]["triple"], "x86_64-pc-linux-gnu" if release > 14 else None)
                    kernels = [(kernel["function"], kernel["line"]) for kernel in report["kernels"]]
                    self.assertEqual(kernels, [("on_host", marked_line("loaded.c", "kernel"))])
                    self.assertEqual(report["variables"], [{"name": "weights", "bytes": 24}])
                    self.assertEqual({device["kind"] for device in report["devices"]}, {"cpu"})

    def test_it_says_why_no_device_can_run_a_binary(self) -> None:
        contents = bytearray(build("loaded.c").read_bytes())
        machine = contents.index(b"\x7fELF", 1) + 18
        contents[machine : machine + 2] = (247).to_bytes(2, "little")
        (self.folder / "foreign").write_bytes(contents)
        self.assertRegex(
            self.omptarget("inspect", "foreign").stdout, "No device here can run it.\nnote: no plugin.*247"
        )
        self.assertIn("no device code", self.report("inspect", "/bin/sh")["obstacles"][0])

    def test_bad_files_are_named(self) -> None:
        (self.folder / "cut").write_bytes(build("loaded.c").read_bytes()[:9000])
        for path, cause in [
            ("absent", "No such file"),
            (".", "not a file"),
            ("cut", "ELF"),
            (SOURCES / "loaded.c", "ELF"),
        ]:
            message = self.omptarget("inspect", str(path), status=125).stderr
            self.assertRegex(message, f"^omptarget error: cannot inspect {path}: .*{cause}")


class Reports(Case):
    def test_a_file_is_kept_until_there_is_a_report(self) -> None:
        report = self.folder / "report"
        for subcommand in ("check", "profile"):
            report.write_text("old " * 1000)
            self.omptarget(subcommand, "--report", "report", "--", "./absent", status=127)
            self.assertEqual(report.read_text(), "old " * 1000)
            self.omptarget(subcommand, "--json", "--report", "report", "--", build("loaded.c"))
            self.assertIsInstance(json.loads(report.read_text()), dict)

    def test_a_file_that_cannot_be_written_is_named(self) -> None:
        for subcommand in ("check", "profile"):
            for name in ("no/folder", "/dev/full"):
                outcome = self.omptarget(subcommand, "--report", name, "--", build("loaded.c"), status=125)
                self.assertIn(f"omptarget error: cannot write {name}: ", outcome.stderr)
        self.assertIn("both", self.omptarget("profile", "-o", "x", "--report", "x", "--", "true", status=125).stderr)

    def test_a_full_disk_is_an_error(self) -> None:
        for words in ("devices", "completions bash", "system status"):
            outcome = self.execute("sh", "-c", f'"$0" {words} >/dev/full', COMMAND, status=125)
            self.assertIn("cannot write the output: No space", outcome.stderr)

    def test_no_two_ranks_share_a_file(self) -> None:
        for rank in "01":
            launcher = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": rank}
            for subcommand in ("check", "profile"):
                for name in (f"{subcommand}.txt", "-"):
                    self.omptarget(subcommand, "--report", name, "--", build("loaded.c"), status=0, **launcher)
        names = sorted(path.name for path in self.folder.iterdir())
        self.assertEqual(names, ["check.rank1.txt", "check.txt", "profile.rank0.txt", "profile.rank1.txt"])


class Help(Case):
    def test_completions_know_the_subcommands(self) -> None:
        (self.folder / "script").write_text(self.omptarget("completions", "Bash").stdout)
        ask = ". ./script; COMP_WORDS=(omptarget ins) COMP_CWORD=1; _omptarget omptarget ins omptarget; echo $COMPREPLY"
        self.assertEqual(self.execute("bash", "-c", ask).stdout, "inspect\n")
