#!/usr/bin/env python3
"""Print the share of lines that ran in each folder, from a build made with -DWEIR_COVERAGE=ON.

A line counts once, though kernels are compiled for each tier.
"""

import argparse
import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Lines = dict[int, bool]  # whether each ran


def read_lines(build: Path) -> dict[Path, Lines]:
    """Ask gcov about every object of the product."""
    notes = [path for path in build.rglob("*.gcno") if "CompilerId" not in str(path)]
    if not notes:
        raise SystemExit(f"{build} has no notes for gcov; `make coverage` builds with them")
    command = ["gcov", "--json-format", "--stdout", *map(str, notes)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    files: dict[Path, Lines] = defaultdict(dict)
    for report in map(json.loads, output.splitlines()):
        for file in report["files"]:
            path = Path(report["current_working_directory"], file["file"]).resolve()
            if any(path.is_relative_to(ROOT / folder) for folder in ("src", "app")):
                lines = files[path.relative_to(ROOT)]
                for line in file["lines"]:
                    number = line["line_number"]
                    # Threads race on the kernels' counts, so a derived one may be negative.
                    lines[number] = lines.get(number, False) or line["count"] != 0
    return files


def print_row(name: object, files: Iterable[Lines]) -> None:
    """Print one total."""
    ran = [value for lines in files for value in lines.values()]
    print(f"{name!s:<44}{sum(ran):>7,} of {len(ran):>6,}  {sum(ran) / max(len(ran), 1):6.1%}")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--files", action="store_true", help="list each file's missed lines too")
    args = parser.parse_args()
    files = read_lines(args.build)
    for path, lines in sorted(files.items()) if args.files else []:
        if missed := sorted(number for number, ran in lines.items() if not ran):
            print_row(path, [lines])
            print("   ", *missed)
    for folder in sorted({Path(*path.parts[:depth]) for path in files for depth in (1, 2)}):
        print_row(folder, (lines for path, lines in files.items() if path.is_relative_to(folder)))


if __name__ == "__main__":
    main()
