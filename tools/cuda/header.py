"""Checks the project's declarations of the CUDA driver against NVIDIA's cuda.h, by compiling them together."""

import argparse
import re
import sys
from pathlib import Path

from tools import ROOT
from tools.cuda.toolchain import pip_install
from tools.gpu.header import compare, constants, layouts, without_comments
from tools.installers.packages import CACHE

PACKAGE = "nvidia-cuda-runtime==13.5.76"
OURS = ROOT / "ffi/cuda.h"
STAND_IN = ROOT / "testing/stand-ins/cuda/constants.h"
# Two functions agree if each parameter has the same size and kind. Pointers agree if what they point at does.
PRELUDE = """
#include <type_traits>
#define __CUDA_API_VERSION_INTERNAL
#include "%s"
template <class T> constexpr size_t size() { if constexpr (requires { sizeof(T); }) return sizeof(T); else return 0; }
template <class A, class B> constexpr bool agree() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using X = std::remove_pointer_t<A>;
    using Y = std::remove_pointer_t<B>;
    return std::is_const_v<X> == std::is_const_v<Y> && agree<std::remove_const_t<X>, std::remove_const_t<Y>>();
  } else {
    return !std::is_pointer_v<A> && !std::is_pointer_v<B> && size<A>() == size<B>();
  }
}
template <class R, class... A, class S, class... B> constexpr bool agree(R (*)(A...), S (*)(B...)) {
  return agree<R, S>() && (agree<A, B>() && ...);
}
"""


def check(header: Path) -> int:
    ours = re.sub(r"typedef struct cuda_functions.*", "", without_comments(OURS.read_text()), flags=re.DOTALL)
    functions = re.findall(r"^CUresult (cu\w+)\(", ours, re.MULTILINE)
    checks = [f"HOLDS(agree((decltype(&ours::{name}))0, (decltype(&::{name}))0))" for name in functions]
    checks += [*layouts(ours, "ours::"), *constants(ours + STAND_IN.read_text(), "CU")]
    # Ours has enumerators where NVIDIA's has macros, and the values are compared from the text.
    declarations = re.sub(r"^enum \{.*?\};|^#.*?$", "", ours, flags=re.DOTALL | re.MULTILINE)
    handles = [f"struct {name};" for name in re.findall(r"typedef struct (\w+) \*", ours)]
    compiler = ["c++", "-std=c++20", "-w", "-x", "c++"]
    return compare(compiler, [PRELUDE % header, "namespace ours {", *handles, declarations, "}"], checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("header", type=Path, nargs="?", help=f"CUDA 13's cuda.h (default: from PyPI's {PACKAGE})")
    if header := parser.parse_args().header:
        return check(header.resolve())
    folder = CACHE / "cuda-header"
    pip_install(folder, PACKAGE)
    return check(folder / "nvidia/cu13/include/cuda.h")


if __name__ == "__main__":
    sys.exit(main())
