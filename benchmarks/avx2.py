"""Run a command and its child processes as on a CPU that supports AVX2 and no later instruction set.

    python -m benchmarks.avx2 python -m benchmarks.inference ...

ONNX Runtime has no option for this, so `avx2.c` masks the later CPUID feature flags for every library. It requires
Linux, a C compiler and `cpuid_fault` in /proc/cpuinfo, and fails without them. Clock rate and caches do not change.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE_PATH = Path(__file__).with_suffix(".c")
# glibc detects the CPU's features before it loads a preloaded library, so it needs a separate mask.
GLIBC_TUNABLES = "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD"


def run_with_avx2_only(command: list[str]) -> int:
    """Compile avx2.c, run `command` with that library preloaded, and return the command's exit status."""
    with tempfile.TemporaryDirectory() as build_directory:
        library_path = f"{build_directory}/avx2.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library_path, SOURCE_PATH], check=True)
        environment = os.environ | {"LD_PRELOAD": library_path, "GLIBC_TUNABLES": GLIBC_TUNABLES}
        return subprocess.call(command, env=environment)


def main() -> None:
    """Run the command in `sys.argv`, or print the usage if there is none."""
    command = sys.argv[1:]
    if not command:
        sys.exit(__doc__)
    sys.exit(run_with_avx2_only(command))


if __name__ == "__main__":
    main()
