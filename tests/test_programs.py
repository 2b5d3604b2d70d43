"""Runs each cmocka test as a case of its own, so that all tests share one count."""

import re
import subprocess
from pathlib import Path

import pytest

CASES = [
    (source.stem, name)
    for source in sorted(Path(__file__).parent.glob("*/test_*.c"))
    for name in re.findall(r"cmocka_unit_test\((\w+)\)", source.read_text())
]


@pytest.mark.parametrize(("program", "name"), CASES)
def test_program(build, program, name):
    done = subprocess.run(
        [build / "tests" / program, name], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if reason := re.search(r"skipped: (.*)", done.stdout):
        pytest.skip(reason[1])
    assert f"OK ] {name}" in done.stdout
