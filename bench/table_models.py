"""The random models of the table of targets, and the tests that each takes part in."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from programs import run

TESTS = {
    "speed": "prefill and decode, beside the limits and the peers",
    "start": "the time to a first token",
    "long": "a long prompt and the decode after it, in one round",
    "rows": "a pass of 4 rows beside one of 1",
}
FAMILY_LABELS = {
    "qwen3moe": "Qwen3-30B-A3B",
    "qwen35moe": "Qwen3.5-35B-A3B",
    "qwen3": "Qwen3-1.7B",
    "kolibri": "Kolibri-1",
}
FORMAT_LABELS = {"iq2": "2-bit mix"}
MOE_FAMILIES = ("qwen3moe", "qwen35moe")


class Model(NamedTuple):
    """A real model's widths, with fewer layers."""

    name: str
    family: str
    format: str
    layers: int
    tests: tuple[str, ...]

    @property
    def label(self) -> str:
        """Its name in the table."""
        format_label = FORMAT_LABELS.get(self.format, self.format.upper())
        return f"{FAMILY_LABELS[self.family]}, {format_label}"

    @property
    def is_gguf(self) -> bool:
        """Whether the peers can open it."""
        return self.family != "kolibri"

    def make(self, folder: Path) -> Path:
        """Write it, unless the folder has it. An interrupted one never takes the final name."""
        suffix = ".gguf" if self.is_gguf else ""
        path = folder / f"{self.family}-{self.format}-{self.layers}-layers{suffix}"
        if path.exists():
            return path
        print(f"writing {path}", file=sys.stderr)
        partial = folder / f"partial-{path.name}"
        remove(partial)
        if self.is_gguf:
            script, flags = "synth_gguf.py", ["--family", self.family, "--quant", self.format]
        else:
            script, flags = "synth_kolibri.py", ["--format", self.format]
        run(
            sys.executable,
            Path(__file__).with_name(script),
            partial,
            "--layers",
            self.layers,
            *flags,
        )
        return partial.rename(path)


def remove(path: Path) -> None:
    """Delete a model of either kind, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


# None is over 11 GB, so that in 24 GiB a file stays in the page cache beside an engine's copy.
MODELS = [
    *(
        Model(f"{family}-{quant}", family, quant, 8, tests)
        for family in MOE_FAMILIES
        for quant, tests in [
            ("q4_k_m", ("speed", "start")),
            ("q8_0", ("speed",)),
            ("iq2", ("speed",)),
        ]
    ),
    Model("kolibri-bf16", "kolibri", "bf16", 3, ("speed",)),
    Model("kolibri-fp8", "kolibri", "fp8", 5, ("speed",)),
    *(Model(f"{family}-long", family, "q4_k_m", 4, ("long",)) for family in MOE_FAMILIES),
    Model("dense", "qwen3", "q4_k_m", 28, ("rows",)),
]
