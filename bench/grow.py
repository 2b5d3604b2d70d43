"""Grow to a size in bytes as fast as possible, print the seconds taken, and hold until input ends.

This is the greedy neighbour of ceiling.py.
"""

import contextlib
import mmap
import sys
import time
from pathlib import Path

from programs import read_field


def main() -> None:
    """Run the command line."""
    so_far = read_field(Path("/proc/self/status"), "VmRSS") << 10
    pages = max(1, (int(sys.argv[1]) - so_far) // mmap.PAGESIZE)
    began = time.monotonic()
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):  # where the kernel has no huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = b"\1" * pages
        print(time.monotonic() - began, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
