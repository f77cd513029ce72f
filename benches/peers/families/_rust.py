"""The shared library of the Rust peers. The overhead of ctypes inflates the time of tiny cases."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path

CRATE_DIRECTORY = Path(__file__).resolve().parents[1] / "rust"


@cache
def load_library() -> ctypes.CDLL:
    target = CRATE_DIRECTORY.parents[2] / "target" / "rust-peers"
    build_command = ["cargo", "build", "--quiet", "--release", "--target-dir", str(target)]
    subprocess.run(build_command, cwd=CRATE_DIRECTORY, check=True)
    path = next(
        file for file in (target / "release").glob("librust_peers.*") if file.suffix != ".d"
    )
    shared_library, pointer, size = ctypes.CDLL(str(path)), ctypes.c_void_p, ctypes.c_ssize_t
    shared_library.reduce.argtypes = [ctypes.c_char_p, pointer, size, size, size, pointer]
    shared_library.multiply.argtypes = [ctypes.c_bool, *[size] * 3, *[pointer] * 5]
    return shared_library
