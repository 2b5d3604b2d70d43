"""Usage: simulator.py wolfpine|LIBTTSIM COLUMNS ROWS HOST_PID. Answers Metalium 0.59."""

import ctypes
import os
import struct
import sys
import threading
import time
from typing import Any

import pynng
from framework.bridge import Transport
from framework.network.tt_noc import NUI
from framework.sim.blackhole.__main__ import main as run_wolfpine

Core = tuple[int, int]
WORKER_COLUMNS, WORKER_ROWS = [*range(1, 8), *range(10, 17)], range(2, 12)


class Ttsim:
    """Reaches the chip as a driver would, through one window of BAR 0."""

    BAR = 1 << 32
    WINDOW = 1 << 21
    WINDOW_REGISTERS = BAR + 0x1FC00000
    SOFT_RESET, ALL_PROCESSORS, FIRST_PROCESSOR = 0xFFB121B0, 0x47800, 0x800
    DRAM = [(0, 0), (9, 0)]
    FIRST_CLOCKS, MOST_CLOCKS = 500, 400_000

    def __init__(self, path: str, workers: list[Core]) -> None:
        self.workers = workers
        self.library = ctypes.CDLL(path)
        self.get = self.library.libttsim_pci_mem_rd_bytes
        self.put = self.library.libttsim_pci_mem_wr_bytes
        self.get.argtypes = self.put.argtypes = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint32]
        self.library.libttsim_init()
        self.n_clocks = self.FIRST_CLOCKS

    def aim(self, core: Core, address: int) -> int:
        words = (address // self.WINDOW, (core[0] | core[1] << 6) << 11, 0)
        for i, word in enumerate(words):
            self.put(self.WINDOW_REGISTERS + 4 * i, struct.pack("<I", word), 4)
        return self.BAR + address % self.WINDOW

    def write(self, core: Core, address: int, data: bytes) -> None:
        self.n_clocks = self.FIRST_CLOCKS
        if data and core in self.workers + self.DRAM:
            self.put(self.aim(core, address), data, len(data))

    def read(self, core: Core, address: int, size: int) -> bytes:
        """Time passes only here, and faster the longer the host polls."""
        data = ctypes.create_string_buffer(size)
        if core in self.workers + self.DRAM:
            self.library.libttsim_clock(self.n_clocks)
            self.n_clocks = min(self.n_clocks * 5 // 4, self.MOST_CLOCKS // len(self.workers))
            self.get(self.aim(core, address), data, size)
        return data.raw

    def assert_reset(self, core: Core) -> None:
        if core in self.workers:
            self.write(core, self.SOFT_RESET, struct.pack("<I", self.ALL_PROCESSORS))

    def deassert_reset(self, core: Core) -> None:
        if core in self.workers:
            held = self.ALL_PROCESSORS & ~self.FIRST_PROCESSOR
            self.write(core, self.SOFT_RESET, struct.pack("<I", held))


def ignore_broadcast_exclusions() -> None:
    """The firmware of 0.59 clears NOC_BRCST_EXCLUDE, a register that wolfpine refuses."""
    write = NUI.write

    def filtered(self: Any, address: int, value: bytes, size: int | None = None) -> None:
        offset = self._to_canonical_cmd_addr(address)
        if offset is None or offset >= 0x1000 or offset % 0x400 != 0x2C or any(value):
            write(self, address, value, size)

    NUI.write = filtered


def end_with(host: int) -> None:
    """Metalium detaches the simulator, which would outlive a host that was killed."""
    while os.path.exists(f"/proc/{host}"):
        time.sleep(1)
    os._exit(0)


def main() -> None:
    simulator, columns, rows, host = sys.argv[1:]
    workers = [(x, y) for x in WORKER_COLUMNS[: int(columns)] for y in WORKER_ROWS[: int(rows)]]
    threading.Thread(target=end_with, args=[int(host)], daemon=True).start()
    pair = pynng.Pair1
    pynng.Pair1 = lambda dial: pair(listen=dial, recv_max_size=0)  # 0.59 dials too
    if simulator != "wolfpine":
        Transport(os.environ["NNG_SOCKET_ADDR"]).serve(Ttsim(simulator, workers))
        return
    ignore_broadcast_exclusions()
    os.environ["TT_SIM_TENSIX_COORDS"] = ",".join(f"{x}-{y}" for x, y in workers)
    run_wolfpine([])


if __name__ == "__main__":
    main()
