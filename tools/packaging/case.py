"""What the tests of installations and packages share."""

import json
import os
import shlex
from pathlib import Path

from tools import ROOT
from tools.harness.case import LLVM, RELEASES, RUNTIME, SOURCES, Case, build
from tools.harness.process import Outcome
from tools.installers.toolchain import TRIPLE, Toolchain
from tools.packaging.prerequisites import MODULES

BUILD = RUNTIME.parent
PROJECT = ROOT / "packaging/test-c"
CLANG = f"clang-{LLVM.version}"


def package(suffix: str) -> Path:
    """The one that was built last."""
    return max((BUILD / "dist").glob(f"*{suffix}"), key=os.path.getmtime)


def tree(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


class InstallationCase(Case):
    """Runs commands as a user who has neither cargo nor the checkout on any path."""

    def setUp(self) -> None:
        super().setUp()
        self.folder = self.folder.resolve()
        kept = {name: value for name, value in self.env.items() if name.startswith("OMP_")}
        self.env = kept | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder), "LC_ALL": "C.UTF-8"}

    def make(self, *words: str, status: int = 0, **settings: str) -> Outcome:
        # Debian's own cargo would be on the PATH.
        return self.execute(
            "make",
            "-C",
            ROOT,
            f"BUILD={os.path.relpath(BUILD, ROOT)}",
            "CARGO=absent",
            *words,
            status=status,
            **settings,
        )

    def assert_ran_on(self, runtime: Path, outcome: Outcome) -> None:
        """`outcome` is that of loaded.c, which fails on the host and lists the runtime's files in its process."""
        files = {Path(line) for line in outcome.stdout.splitlines()}
        self.assertEqual([path for path in files if not path.is_relative_to(runtime)], [])
        self.assertIn((runtime / "libomptarget.so").resolve(), files)

    def assert_ran_on_llvms(self, outcome: Outcome) -> None:
        self.assertRegex(outcome.stdout, r"/llvm-\d+/lib/libomptarget\.so")
        self.assertNotIn("/omptarget/", outcome.stdout)

    def assert_works(self, prefix: Path, libdir: str) -> None:
        """Every part of the build is there, and the command's subcommands work from there alone."""
        command, runtime = prefix / "bin/omptarget", prefix / libdir / "omptarget"
        self.assertEqual(tree(runtime), tree(RUNTIME))
        self.assertEqual([name for name in tree(runtime) if "mock" in name or not (runtime / name).exists()], [])

        for release in RELEASES:
            program = build("loaded.c", f"-Wl,--disable-new-dtags,-rpath,{Toolchain(release).lib}", release=release)
            self.assert_ran_on(runtime, self.execute(command, "run", program))

        devices = json.loads(self.execute(command, "devices", "--json").stdout)
        self.assertEqual({Path(plugin["path"]).parent for plugin in devices["plugins"]}, {runtime})
        self.assertIn("cpu", [device["kind"] for device in devices["devices"]])

        profiled = self.execute(command, "profile", "--json", "--", build("loaded.c"))
        self.assert_ran_on(runtime, profiled)
        self.assertEqual(json.loads(profiled.stderr)["totals"]["kernel"]["count"], 1)

        checked = self.execute(command, "check", build(str(PROJECT / "unmapped.c"), "-g"), status=3)
        self.assertRegex(checked.stderr, r"unmapped\.c:8:.*\[unmapped-access\]")

    def assert_builds_run(self, runtime: Path, folder: Path) -> None:
        """`folder` has loaded.c as `program`, and the example plugin. Nothing but the linking chooses the runtime."""
        self.assert_ran_on(runtime, self.execute(folder / "program"))
        outcome = self.execute(folder / "program", LIBOMPTARGET_PLUGIN_PATH=str(folder), LIBOMPTARGET_CPU_DEVICES="0")
        self.assertIn(f"{folder}/libomptarget.rtl.example.so", outcome.stdout)

    def assert_pkg_config_works(self, runtime: Path, **settings: str) -> None:
        cflags, libs = (
            shlex.split(self.execute("pkg-config", option, "omptarget", status=0, **settings).stdout)
            for option in ("--cflags", "--libs")
        )
        self.execute(CLANG, "-fopenmp", f"-fopenmp-targets={TRIPLE}", SOURCES / "loaded.c", *libs, "-o", "program")
        plugin = ROOT / "examples/plugin/plugin.c"
        self.execute(CLANG, "-shared", "-fPIC", *cflags, plugin, "-o", "libomptarget.rtl.example.so")
        self.assert_builds_run(runtime, self.folder)

    def assert_cmake_works(self, runtime: Path, **settings: str) -> None:
        self.execute("cmake", "-S", PROJECT, "-B", "cmake", f"-DSOURCES={ROOT}", status=0, CC=CLANG, **settings)
        self.assertIn("It can run on", self.execute("cmake", "--build", "cmake").stdout)
        self.execute("cmake", "--install", "cmake", "--prefix", "installed")
        self.assert_builds_run(runtime, self.folder / "installed")

    def assert_module_works(self, runtime: Path, module_path: Path) -> None:
        modules = next(MODULES.rglob("modulecmd.tcl"))

        def after(steps: str) -> Outcome:
            script = f'module() {{ eval "$(tclsh "$tool" bash "$@")"; }}; {steps} && "$0"'
            return self.execute("bash", "-c", script, build("loaded.c"), tool=str(modules), MODULEPATH=str(module_path))

        self.assert_ran_on(runtime, after("module load omptarget && omptarget -V >&2"))
        self.assert_ran_on_llvms(after("module load omptarget && module unload omptarget"))
