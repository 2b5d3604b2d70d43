"""Run programs and measure them, with or without a cap on their memory."""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MIB = 1 << 20


def parse_size(text: str) -> int:
    """Read bytes, or a size such as 800M or 1.5G in powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)", text.upper())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 800M or 6G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def read_field(path: Path, name: str) -> int:
    """Read the number after a name, in a file of /proc or of a cgroup. An absent one is 0."""
    match = re.search(rf"^{name}:?\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(match[1]) if match else 0


class Cap(NamedTuple):
    """A cgroup that holds its programs, and the page cache that they fill, to a size."""

    folder: Path
    events_file: str

    def wrap(self, command: list[str]) -> list[str]:
        """Make a command enter the cgroup before it starts."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{self.folder}/cgroup.procs", *command]

    def kills(self) -> int:
        """Count the programs that the kernel has killed in it."""
        return read_field(self.folder / self.events_file, "oom_kill")

    def remove(self) -> None:
        """End whatever still runs in it, since only an empty cgroup can be removed."""
        for _ in range(100):
            for pid in (self.folder / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            with contextlib.suppress(OSError):
                return self.folder.rmdir()
            time.sleep(0.1)
        raise SystemExit(f"cannot remove {self.folder}")


@contextlib.contextmanager
def memory_cap(size: int) -> Iterator[Cap]:
    """Make a child of this process's cgroup, with no swap. No other cgroup is changed."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {name: path for _, names, path in lines for name in names.split(",")}
    name = f"weir-bench.{os.getpid()}"
    if "memory" in own:
        cap = Cap(Path(f"/sys/fs/cgroup/memory{own['memory']}", name), "memory.oom_control")
        limit_file, swap_file, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", size
    else:
        cap = Cap(Path(f"/sys/fs/cgroup{own['']}", name), "memory.events")
        limit_file, swap_file, swap = "memory.max", "memory.swap.max", 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    with contextlib.ExitStack() as cleanup:
        try:
            cap.folder.mkdir()
            cleanup.callback(cap.remove)
            (cap.folder / limit_file).write_text(str(size))
            if (cap.folder / swap_file).exists():
                (cap.folder / swap_file).write_text(str(swap))
        except OSError as error:
            raise SystemExit(
                f"cannot cap memory: {error}\nThis needs write access to {cap.folder.parent}, "
                "and in cgroup v2 `memory` in its cgroup.subtree_control."
            ) from error
        yield cap


def command_line(*words: object, cap: Cap | None = None) -> list[str]:
    """Spell a command for subprocess."""
    command = [str(word) for word in words]
    return cap.wrap(command) if cap else command


class Outcome(NamedTuple):
    """How a program ended."""

    status: int  # a signal is negative
    output: str
    errors: str
    seconds: float
    peak_bytes: int  # resident; never less than this script's, which the child starts as
    read_bytes: int  # from the disk, by the kernel's count

    @property
    def failure(self) -> str:
        """What went wrong, in one line; empty if nothing did."""
        if self.status < 0:
            return f"killed by {signal.Signals(-self.status).name}"
        last_line = self.errors.strip().rpartition("\n")[2]
        return f"status {self.status}: {last_line}" if self.status else ""


class Program:
    """A running program. Its output goes to files, so that it never waits for a reader."""

    def __init__(self, *words: object, cap: Cap | None = None) -> None:
        self.files = [tempfile.TemporaryFile("w+", errors="replace") for _ in range(2)]  # noqa: SIM115
        self.began = time.monotonic()
        try:
            self.process = subprocess.Popen(
                command_line(*words, cap=cap),
                stdin=subprocess.DEVNULL,
                stdout=self.files[0],
                stderr=self.files[1],
            )
        except OSError as error:
            raise SystemExit(f"cannot run {words[0]}: {error.strerror}") from error

    def resident_bytes(self) -> int:
        """Measure it now; 0 once it has ended."""
        return read_field(Path(f"/proc/{self.process.pid}/status"), "VmRSS") << 10

    def wait(self) -> Outcome:
        """Wait for its end."""
        _, status, usage = os.wait4(self.process.pid, 0)
        seconds = time.monotonic() - self.began
        self.process.returncode = os.waitstatus_to_exitcode(status)
        with self.files[0] as output, self.files[1] as errors:
            output.seek(0)
            errors.seek(0)
            return Outcome(
                self.process.returncode,
                output.read(),
                errors.read(),
                seconds,
                usage.ru_maxrss << 10,
                usage.ru_inblock * 512,
            )


def run(*words: object, cap: Cap | None = None) -> Outcome:
    """Run a program that must succeed."""
    outcome = Program(*words, cap=cap).wait()
    if outcome.failure:
        raise SystemExit(f"{' '.join(command_line(*words))}\n{outcome.failure}")
    return outcome


def run_timing_lines(*words: object) -> list[tuple[float, str]]:
    """Run a program that must succeed, and give each line with the seconds from its start."""
    command = command_line("stdbuf", "-oL", *words)
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        began = time.monotonic()
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            errors="replace",
        ) as process:
            lines = [(time.monotonic() - began, line) for line in process.stdout or ()]
        errors.seek(0)
        if failure := Outcome(process.returncode, "", errors.read(), 0, 0, 0).failure:
            raise SystemExit(f"{' '.join(command)}\n{failure}")
    return lines


def run_json(*words: object, cap: Cap | None = None) -> Any:
    """Run a program that prints JSON."""
    return json.loads(run(*words, cap=cap).output)
