"""Runs examples/mpi/halo.c under Open MPI: a device for each rank, ranks in messages, and merged profiles."""

import functools
import json
import re
import signal
import subprocess
import unittest
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.harness.case import COMMAND, RUNTIME, Case
from tools.harness.process import Outcome
from tools.harness.runner import Platform
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

# The example's.
STEPS, ROW_BYTES = 40, 512
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Whatever the machine has, the ranks start here and talk only through the loopback interface and shared memory.
LOOPBACK = {
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers may forbid the others
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_osc": "pt2pt",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "HWLOC_COMPONENTS": "-gl,-opencl",  # these would look for X servers and drivers
}


@functools.cache
def built(path: str) -> str:
    flags = [
        flag
        for step in ("compile", "link")
        for flag in subprocess.check_output(["mpicc.openmpi", f"--showme:{step}"], text=True).split()
    ]
    source = ROOT / path
    return str(Platform(RUNTIME).compile(Toolchain(SYSTEM_RELEASE), source, source.stem, ["-O2", "-g", *flags]))


def halo() -> str:
    return built("examples/mpi/halo.c")


def bound(*settings: str) -> list[str | Path]:
    """One rank's command, with arguments for `env`."""
    return ["env", *settings, COMMAND, "run", "--bind", "--", halo()]


class Halo(Case):
    def setUp(self) -> None:
        super().setUp()
        # Inside a batch job, mpirun would use the job's nodes.
        self.env = {name: value for name, value in self.env.items() if not name.startswith(("SLURM_", "PBS_", "LSB_"))}
        self.env |= LOOPBACK | {"TMPDIR": str(self.folder), "OMP_NUM_THREADS": "2"}
        self.uids = [device["uid"] for device in self.report("devices")["devices"] if device["kind"] == "cpu"]

    def mpirun(self, ranks: Sequence[Sequence[str | Path]], status: int = 0, **settings: str) -> Outcome:
        """Runs a job with one command for each rank."""
        words = [word for command in ranks for word in (":", "-n", "1", *command)]
        return self.execute(*MPIRUN, *words[1:], status=status, **settings)

    def expect_devices(self, ranks: Sequence[Sequence[str | Path]], places: Sequence[int], **settings: str) -> None:
        """The result is right, and rank i has the device at `places[i]`, and starts no other."""
        outcome = self.mpirun(ranks, 0, LIBOMPTARGET_DEBUG="1", **settings)
        self.assertIn(f"{STEPS} steps on {len(ranks)} ranks agree with a serial run", outcome.stdout)
        used = re.findall(r"^rank (\d+): \d+ rows on (\S+) \(devices: 1\)$", outcome.stdout, re.MULTILINE)
        self.assertEqual(sorted(used), [(str(rank), self.uids[place]) for rank, place in enumerate(places)])
        started = re.findall(r"^omptarget debug: \[rank (\d+)\] device \d+ has started$", outcome.stderr, re.MULTILINE)
        self.assertEqual(sorted(map(int, started)), list(range(len(ranks))))

    def test_the_flag_gives_each_rank_its_own_device(self) -> None:
        self.expect_devices([bound()] * 4, [0, 1, 2, 3])

    def test_so_does_the_variable_and_extra_ranks_share(self) -> None:
        settings = {"LIBOMPTARGET_BIND": "1", "LIBOMPTARGET_CPU_DEVICES": "2"}
        path = f"{RUNTIME}:{self.env['LD_LIBRARY_PATH']}"
        self.expect_devices([[halo()]] * 3, [0, 1, 0], LD_LIBRARY_PATH=path, **settings)

    def test_without_binding_every_rank_uses_the_first_device(self) -> None:
        outcome = self.mpirun([[COMMAND, "run", "--", halo()]] * 2)
        self.assertEqual(outcome.stdout.count(f"on {self.uids[0]} (devices: {len(self.uids)})"), 2)

    def test_slurms_variables(self) -> None:
        """Slurm does not run: its variables for two nodes of two tasks are set by hand, in place of Open MPI's."""
        hidden = ["--unset=OMPI_COMM_WORLD_RANK", "--unset=OMPI_COMM_WORLD_LOCAL_RANK"]
        tasks = [bound(*hidden, "SLURM_STEP_ID=0", f"SLURM_PROCID={n}", f"SLURM_LOCALID={n % 2}") for n in range(4)]
        self.expect_devices(tasks, [0, 1, 0, 1])

    def test_an_error_names_its_rank_and_ends_the_job(self) -> None:
        outcome = self.mpirun([bound(), bound(), bound("OMP_DEFAULT_DEVICE=7")], 128 + signal.SIGABRT)
        errors = [line for line in outcome.stderr.splitlines() if line.startswith("omptarget")]
        self.assertRegex(errors[0], r"^omptarget error: \[rank 2\] (?=.*\b7\b).*halo\.c:\d+")
        self.assertEqual([line for line in errors if "[rank 2]" not in line], [])

    def test_the_checker_lets_mpi_use_device_buffers(self) -> None:
        """Over TCP the system reads the buffers, and no fault tells the checker."""
        checked: list[str | Path] = [COMMAND, "check", "--", built("tools/suites/device_buffers.c")]
        for transport in ("self,vader", "self,tcp"):
            outcome = self.mpirun([checked] * 2, 0, OMPI_MCA_btl=transport, OMPI_MCA_btl_tcp_if_include="lo")
            self.assertEqual(outcome.stderr.count("omptarget check: nothing found"), 2)
        outcome = self.mpirun([[*checked, "peek"]], 3)
        self.assertRegex(outcome.stderr, r"device_buffers\.c:\d+:\d+: error: the host touches device memory")

    def test_the_example_fails_on_the_host(self) -> None:
        outcome = self.mpirun([bound(), bound("OMP_TARGET_OFFLOAD=disabled")], 1)
        self.assertIn("rank 1: the kernel ran on the host", outcome.stderr)

    def expect_one_profile(self, name: str, ranks: int) -> None:
        """The table adds up the work of all ranks, and the timeline has each rank's steps in their true order."""
        report = self.report("profile", name)
        self.assertEqual([process["rank"] for process in report["processes"]], list(range(ranks)))
        self.assertEqual([row["count"] for row in report["rows"] if row["operation"] == "kernel"], [ranks * STEPS])
        halos = [(row["count"], row["bytes"]) for row in report["rows"] if "_halo" in (row["name"] or "")]
        self.assertEqual(halos, [(ranks * STEPS, ranks * STEPS * ROW_BYTES)] * 2)

        events = json.loads((self.folder / name).read_text())["traceEvents"]
        rank_of = {process["pid"]: process["rank"] for process in report["processes"]}
        kernels = sorted((event["ts"], rank_of[event["pid"]]) for event in events if event.get("cat") == "kernel")
        begun: Counter[int] = Counter()
        for _, rank in kernels:
            # A rank's step needs its neighbours' rows of the step before.
            for neighbour in {rank - 1, rank + 1} & set(range(ranks)):
                self.assertGreaterEqual(begun[neighbour], begun[rank])
            begun[rank] += 1
        self.assertEqual(begun, dict.fromkeys(range(ranks), STEPS))

    def test_each_rank_writes_a_profile_and_they_merge(self) -> None:
        self.mpirun([bound()] * 3, 0, LIBOMPTARGET_PROFILE="run.json")
        files = sorted(path.name for path in self.folder.glob("*.json"))
        self.assertEqual(files, ["run.rank0.json", "run.rank1.json", "run.rank2.json"])
        self.omptarget("profile", "-o", "all.json", *reversed(files))
        self.expect_one_profile("all.json", 3)

    def test_the_profiler_can_start_the_job(self) -> None:
        self.omptarget("profile", "--bind", "-o", "all.json", "--", *MPIRUN, "-n", "2", halo())
        self.expect_one_profile("all.json", 2)


if __name__ == "__main__":
    unittest.main()
