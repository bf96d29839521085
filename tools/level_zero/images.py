"""Tests the Level Zero plugin on images that no compiler here embeds, and its cache. RUNTIME is the plugin's folder."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import ROOT
from tools.harness.compiler import Compiler
from tools.harness.process import Outcome, execute
from tools.level_zero.drivers import CLANG, build_spirv, intel_without_gpu, stand_in

RUNTIME = Path(os.environ.get("RUNTIME", ROOT / "build/lib")).resolve()
SOURCES = ROOT / "plugins/level-zero/test-c/images"
NATIVE, SPIRV = 0, 1
CHECKSUM_BYTES = 32
# A variant's format, its compile and link options, and its parts.
Variant = tuple[int, str, str, Sequence[bytes]]


def tool(*command: str, given: bytes = b"") -> bytes:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def container(*variants: Variant, version: str = "1.0") -> bytes:
    notes = [(1, version), (2, str(len(variants)))]
    notes += [(3, "\0".join(map(str, [index, *variant[:3]]))) for index, variant in enumerate(variants)]
    described = [{"Name": "INTELONEOMPOFFLOAD", "Type": kind, "Desc": text.encode().hex()} for kind, text in notes]
    sections: list[object] = [{"Name": ".note.inteloneompoffload", "Type": "SHT_NOTE", "Notes": described}]
    for index, (*_, parts) in enumerate(variants):
        for number, part in enumerate(parts):
            name = f"__openmp_offload_spirv_{index}" + (f"_{number}" if len(parts) > 1 else "")
            sections.append({"Name": name, "Type": "SHT_PROGBITS", "Content": part.hex()})
    header = {"Class": "ELFCLASS64", "Data": "ELFDATA2LSB", "Type": "ET_DYN", "Machine": 205}
    description = "--- !ELF\n" + json.dumps({"FileHeader": header, "Sections": sections})
    return tool(f"yaml2obj-{CLANG.version}", given=description.encode())


def llvm_container(image: bytes, strings: dict[str, str]) -> bytes:
    """Version 2, which Clang 23 puts around SPIR-V."""
    entry, table, text = 32, 72, b""
    start, offsets = table + 24 * len(strings), []
    for key, value in strings.items():
        offsets += [start + len(text), start + len(text) + len(key) + 1, len(value)]
        text += f"{key}\0{value}\0".encode()
    text += bytes(-len(text) % 8)
    header = struct.pack("<4sI3Q", b"\x10\xff\x10\xad", 2, start + len(text) + len(image), entry, 1)
    fields = struct.pack("<HHI4Q", 6, 1, 0, table, len(strings), start + len(text), len(image))
    return header + fields + struct.pack(f"<{len(offsets)}Q", *offsets) + text + image


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.folder / "cache"
        source, compiler = SOURCES / "client.c", Compiler()
        self.client = compiler.build(["cc", f"-I{ROOT}/ffi", str(source)], source, "client", os.environ["PATH"])
        # Through the linker that Clang runs, which drops the exports.
        tool("spirv-link", str(build_spirv(compiler, SOURCES / "runtime.cl")), "-o", str(self.folder / "linked"))
        self.spirv = (self.folder / "linked").read_bytes()
        self.trace: list[str] = []

    def attempt(self, image: bytes, *arguments: str, **settings: str) -> Outcome:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        file, trace = folder / "image", folder / "trace"
        file.write_bytes(image)
        trace.touch()
        own = {"ZE_STAND_IN_TRACE": str(trace), "LIBOMPTARGET_LEVEL_ZERO_CACHE_DIR": str(self.cache)}
        command = [str(self.client), str(RUNTIME / "libomptarget.rtl.level_zero.so"), str(file), *arguments]
        outcome = execute(command, stand_in(RUNTIME) | own | settings, folder, 120)
        self.trace = trace.read_text().splitlines()
        return outcome

    def load(self, image: bytes, *arguments: str, **settings: str) -> int:
        """Gives the image's rank."""
        outcome = self.attempt(image, *arguments, **settings)
        self.assertEqual((outcome.status, outcome.stderr), (0, ""))
        return int(outcome.stdout.split()[1])

    def refused(self, cause: str, image: bytes, *arguments: str, **settings: str) -> None:
        outcome = self.attempt(image, *arguments, **settings)
        self.assertRegex(outcome.stderr, cause)
        self.assertEqual(outcome.status, 2)

    def traced(self, *prefixes: str) -> list[str]:
        return [line for line in self.trace if line.startswith(prefixes)]

    def compiles(self, image: bytes = b"", **settings: str) -> bool:
        self.load(image or self.spirv, **settings)
        return bool(self.traced("compile"))

    def native(self, **settings: str) -> bytes:
        self.load(self.spirv, **settings)
        (entry,) = self.cache.iterdir()
        binary = entry.read_bytes()[CHECKSUM_BYTES:]
        entry.unlink()
        return binary

    def plain(self) -> bytes:
        """SPIR-V without constructors, which a native binary of the stand-in's could not list."""
        return build_spirv(Compiler(), ROOT / "testing/conformance/kernels.c").read_bytes()


class Images(Case):
    def test_constructors_environment_and_shared_local_memory(self) -> None:
        self.load(self.spirv, "4096")
        launches = [line.split()[1] for line in self.traced("launch")]
        self.assertEqual(launches, ["spirv$device$init", "work", "spirv$device$fini"])
        self.assertEqual(self.traced("local memory"), ["local memory 1", "local memory 4096", "local memory 1"])
        self.assertEqual(self.traced("device", "constructors")[:2], ["device 3 of 5", "constructors 2"])
        for kind in ("module", "kernel", "log"):
            self.assertEqual(len(self.traced(f"create {kind}")), len(self.traced(f"destroy {kind}")))

    def test_too_much_shared_local_memory(self) -> None:
        self.refused("65537 bytes of dynamic shared memory, .* has 65536", self.spirv, "65537")
        self.refused("SHARED_MEMORY_SIZE asks for 1048576", self.spirv, "0", LIBOMPTARGET_SHARED_MEMORY_SIZE="1M")

    def test_device_memory_stands_in_for_shared_local_memory(self) -> None:
        self.load(self.spirv, "100000", "flexible")
        self.assertEqual(set(self.traced("local memory")), {"local memory 1"})
        self.assertGreater(max(int(line.split()[2]) for line in self.traced("allocate device")), 100000)

    def test_options_reach_the_compiler_in_order(self) -> None:
        image = container((SPIRV, "-g -foffload-fp32-prec-div", "-linked", [self.spirv]))
        self.load(image, LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS=" -Own ")
        self.assertRegex(self.traced("compile")[0], " -g -ze-fp32-correctly-rounded-divide-sqrt -linked -Own$")

    def test_options_in_llvms_container(self) -> None:
        image = llvm_container(self.spirv, {"link-opts": "-linked", "compile-opts": "-g -foffload-fp32-prec-div"})
        self.load(image)
        self.assertRegex(self.traced("compile")[0], " -g -ze-fp32-correctly-rounded-divide-sqrt -linked ")

    def test_a_native_binary_outranks_spirv_on_its_own_device(self) -> None:
        self.spirv = self.plain()
        native = self.native()
        both = container((NATIVE, "", "", [native]), (SPIRV, "", "", [self.spirv]))
        for image in (native, both):
            self.assertEqual(self.load(image), 2)
            self.assertEqual(self.traced("compile"), [])
        self.assertEqual(self.load(both, ZE_STAND_IN_DEVICES="integrated"), 1)
        self.assertEqual(len(self.traced("compile")), 1)
        self.refused("for another GPU.*log:\n.*another device", native, ZE_STAND_IN_DEVICES="integrated")

    def test_a_native_binary_whose_constructors_are_unknown(self) -> None:
        self.refused("global objects with constructors", self.native())

    def test_a_kernel_is_found_in_any_part(self) -> None:
        self.load(container((7, "", "", [b"later format"]), (SPIRV, "", "", [self.plain(), self.spirv])), "0")
        self.assertEqual(["-library-compilation" in line for line in self.traced("compile")], [True, True])

    def test_a_later_spirv_version_is_lowered(self) -> None:
        self.load(self.spirv[:5] + b"\6" + self.spirv[6:])

    def test_the_repaired_module_is_valid(self) -> None:
        binary = self.native()
        repaired = binary[binary.index(self.spirv[:4]) :]
        self.assertIn(b'"__omp_rtl_device_environment" Export', tool("spirv-dis", "-", given=repaired))
        tool("spirv-val", "-", given=repaired)

    def test_a_failed_build_shows_the_log(self) -> None:
        cause = "cannot compile the image .*log:\nerror: the stand-in's compiler was told to fail"
        self.refused(cause, self.spirv, ZE_STAND_IN_FAIL="zeModuleCreate:1:70000004")

    def test_damaged_containers(self) -> None:
        whole = container((SPIRV, "", "", [self.spirv]))
        self.refused("has version 2.0", container((SPIRV, "", "", [self.spirv]), version="2.0"))
        self.refused("neither SPIR-V nor a native binary", container())
        self.refused("neither SPIR-V nor a native binary", container((SPIRV, "", "", [b""])))
        self.refused("damaged: its SPIR-V", container((SPIRV, "", "", [b"not SPIR-V at all, but long enough.."])))
        self.refused('"x" stands where a number should', whole.replace(b"spirv_0", b"spirv_x"))
        for length in range(64, len(whole), len(whole) // 7):
            self.refused("damaged", whole[:length])

    def test_two_drivers(self) -> None:
        first = stand_in(RUNTIME)["ZE_ENABLE_ALT_DRIVERS"]
        second = shutil.copy(first, self.folder)
        self.load(self.spirv, "8", ZE_ENABLE_ALT_DRIVERS=f"{first},{second}")

    def test_no_loader(self) -> None:
        (self.folder / "libze_loader.so.1").touch()
        self.refused("loader cannot be opened: .*libze_loader.so.1", self.spirv, LD_LIBRARY_PATH=str(self.folder))


class Cache(Case):
    def test_an_image_is_compiled_once_for_each_key(self) -> None:
        self.assertEqual([self.compiles(), self.compiles()], [True, False])
        self.assertEqual(self.cache.stat().st_mode & 0o777, 0o700)
        self.assertTrue(self.compiles(container((SPIRV, "-g", "", [self.spirv]))))
        self.assertTrue(self.compiles(self.spirv.replace(b"first_100", b"first_101")))
        self.assertTrue(self.compiles(LIBOMPTARGET_LEVEL_ZERO_COMPILATION_OPTIONS="-O"))
        self.assertTrue(self.compiles(ZE_STAND_IN_DEVICES="integrated"))
        self.assertTrue(self.compiles(ZE_STAND_IN_QUIRKS="old"))
        self.assertFalse(self.compiles())

    def test_a_cached_module_keeps_its_constructors_and_parameters(self) -> None:
        self.load(self.spirv)
        self.load(self.spirv, "100")
        self.assertEqual(self.traced("compile", "local memory 100"), ["local memory 100"])

    def test_a_damaged_or_refused_entry_is_rebuilt(self) -> None:
        self.load(self.spirv)
        (entry,) = self.cache.iterdir()
        whole = entry.read_bytes()
        for damaged in (b"", whole[: len(whole) // 2], whole[:-1] + b"?"):
            entry.write_bytes(damaged)
            self.assertTrue(self.compiles())
            self.assertEqual(entry.read_bytes(), whole)
        self.assertTrue(self.compiles(ZE_STAND_IN_FAIL="zeModuleCreate:1:7800000f"))

    def test_ranks_share_a_folder(self) -> None:
        with ThreadPoolExecutor(8) as ranks:
            self.assertEqual(list(ranks.map(self.load, [self.spirv] * 8)), [1] * 8)
        self.assertEqual(len(list(self.cache.iterdir())), 1)
        self.assertFalse(self.compiles())

    def test_the_default_folder_and_turning_it_off(self) -> None:
        self.load(self.spirv, LIBOMPTARGET_LEVEL_ZERO_CACHE_SIZE="0")
        self.assertFalse(self.cache.exists())
        for name, below in (("HOME", ".cache/"), ("XDG_CACHE_HOME", "")):
            self.load(self.spirv, LIBOMPTARGET_LEVEL_ZERO_CACHE_DIR="", **{name: str(self.cache)})
            self.assertEqual(len(list(self.cache.glob(f"{below}omptarget/level-zero/*"))), 1)

    def test_a_folder_that_cannot_be_made_costs_a_warning(self) -> None:
        self.cache.touch()
        outcome = self.attempt(self.spirv)
        self.assertRegex(outcome.stderr, f"^omptarget warning: cannot cache a built module in {self.cache}: ")
        self.assertEqual(outcome.status, 0)


class IntelsDriver(Case):
    """Its compiler and its checks are real, but nothing runs."""

    def test_constructors_shared_local_memory_and_the_cache(self) -> None:
        self.load(self.spirv, "4096", **intel_without_gpu("dg2"))
        (entry,) = self.cache.iterdir()
        first = entry.stat().st_ino
        self.load(self.spirv, "4096", **intel_without_gpu("dg2"))
        self.assertEqual([file.stat().st_ino for file in self.cache.iterdir()], [first])

    def test_a_later_spirv_version_is_lowered(self) -> None:
        self.load(self.spirv[:5] + b"\6" + self.spirv[6:], **intel_without_gpu("tgllp"))

    def test_a_native_binary_suits_only_its_own_device(self) -> None:
        self.spirv = self.plain()
        native = self.native(**intel_without_gpu("pvc"))
        self.assertEqual(self.load(native, **intel_without_gpu("pvc")), 2)
        self.refused("native binary is damaged or for another GPU", native, **intel_without_gpu("tgllp"))


if __name__ == "__main__":
    unittest.main()
