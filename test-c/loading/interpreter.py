"""Calls the library of interpreter.c through ctypes: from the main thread, from another, and after closing it."""

import _ctypes
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

for _ in range(2):
    library = ctypes.CDLL(os.environ["TEST_LIBRARY"], mode=getattr(os, os.environ["MODE"]))
    assert library.offload_and_count_failures() == 0
    with ThreadPoolExecutor() as pool:
        assert pool.submit(library.offload_and_count_failures).result() == 0
    _ctypes.dlclose(library._handle)
