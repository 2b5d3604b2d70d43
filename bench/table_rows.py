"""Hold saved measurements to the targets. A ratio is the median of the rounds' own ratios."""

from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

from peers import IK, LLAMA
from table_models import MODELS, Model

WEIR, LIMIT = "Weir", "limit"
DRAFT_ROWS = 4

BANDWIDTH_SHARE, PEAK_SHARE = 0.85, 0.70
DECODE_RATIOS = {LLAMA: 1.4, IK: 1.2}
PREFILL_RATIOS = {
    LLAMA: {"q4_k_m": 2.5, "q8_0": 2.5, "iq2": 2.5},
    IK: {"q4_k_m": 1.4, "q8_0": 1.25, "iq2": 1.0},
}
LONG_RATIOS = {"prefill": 1.3, "decode": 1.5}
DRAFT_RATIO, START_RATIO = 1.4, 1.0

Round = dict[str, dict[str, float]]  # by who was measured, and then by what
Results = dict[str, Any]  # the saved file


class Row(NamedTuple):
    """One target on one model. With no `pairs`, it has not been measured."""

    measure: str
    model: str
    unit: str
    pairs: list[tuple[float, float]]  # for each round, Weir's figure and the one to compare with
    target: float
    at_most: bool = False

    @property
    def ratio(self) -> float:
        """Weir's figure over the other."""
        return median(ours / theirs for ours, theirs in self.pairs)

    @property
    def score(self) -> float:
        """At least 1 if the target is met."""
        return self.target / self.ratio if self.at_most else self.ratio / self.target

    def cells(self) -> list[str]:
        """Its line of the table."""
        target = f"{'≤' if self.at_most else '≥'} {self.target:.2f}"
        if not self.pairs:
            return [self.measure, self.model, "", "", "", target, "not measured"]
        ours, theirs = (
            f"{figure(median(side))} {self.unit}" for side in zip(*self.pairs, strict=True)
        )
        met = "yes" if self.score >= 1 else "**no**"
        return [self.measure, self.model, ours, theirs, f"{self.ratio:.2f}", target, met]


def figure(value: float) -> str:
    """Keep three digits or more."""
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def pair_up(
    rounds: list[Round], kind: str, other: str, scale: float = 1
) -> list[tuple[float, float]]:
    """Set Weir's figure, times `scale`, beside another's, in each round that has both."""
    return [(r[WEIR][kind] * scale, r[other][kind]) for r in rounds if other in r]


def decode_target(rounds: list[Round], peer: str, token_gb: float) -> float:
    """Ask for no more over a peer than would reach the bandwidth target."""
    reachable = [
        BANDWIDTH_SHARE * r[LIMIT]["decode"] / token_gb / r[peer]["decode"]
        for r in rounds
        if peer in r
    ]
    return min(DECODE_RATIOS[peer], median(reachable)) if reachable else DECODE_RATIOS[peer]


def speed_rows(model: Model, saved: Results, prompt: int) -> Iterator[tuple[int, Row]]:
    """Yield the rows of the speed test, each after its place in the table."""
    rounds, label = saved.get("speed", []), model.label
    token_gb, token_gmac = saved.get("token_bytes", 0) / 1e9, saved.get("prompt_macs", 0) / 1e9
    if model.format != "iq2":
        pairs = pair_up(rounds, "decode", LIMIT, token_gb)
        yield 0, Row("decode, over read bandwidth", label, "GB/s", pairs, BANDWIDTH_SHARE)
    if not model.is_gguf:
        pairs = pair_up(rounds, "prefill", LIMIT, token_gmac)
        yield 5, Row(f"prefill of {prompt}, over the f32 peak", label, "GMAC/s", pairs, PEAK_SHARE)
        return
    for index, peer in enumerate((LLAMA, IK)):
        pairs, target = pair_up(rounds, "decode", peer), decode_target(rounds, peer, token_gb)
        yield 1 + index, Row(f"decode, over {peer}", label, "tok/s", pairs, target)
        pairs, target = pair_up(rounds, "prefill", peer), PREFILL_RATIOS[peer][model.format]
        yield 3 + index, Row(f"prefill of {prompt}, over {peer}", label, "tok/s", pairs, target)


def model_rows(model: Model, saved: Results, setup: Results) -> Iterator[tuple[int, Row]]:
    """Yield the rows of all of a model's tests."""
    label = model.label
    if "speed" in model.tests:
        yield from speed_rows(model, saved, setup["prompt"])
    if "long" in model.tests:
        for index, (kind, target) in enumerate(LONG_RATIOS.items()):
            measure = f"{kind} {'after' if index else 'of'} {setup['long_prompt']:,}, over {IK}"
            pairs = pair_up(saved.get("long", []), kind, IK)
            yield 6 + index, Row(measure, label, "tok/s", pairs, target)
    if "rows" in model.tests:
        pairs = [(r[WEIR]["several"] * 1e3, r[WEIR]["one"] * 1e3) for r in saved.get("rows", [])]
        measure = f"a pass of {DRAFT_ROWS} rows, over one of 1"
        yield 8, Row(measure, label, "ms", pairs, DRAFT_RATIO, at_most=True)
    if "start" in model.tests:
        pairs = pair_up(saved.get("start", []), "seconds", LLAMA)
        measure = f"start to first token, over {LLAMA}"
        yield 9, Row(measure, label, "s", pairs, START_RATIO, at_most=True)


def all_rows(results: Results) -> list[Row]:
    """List every target, measured or not."""
    placed = [
        entry
        for model in MODELS
        for entry in model_rows(model, results["models"].get(model.name, {}), results["setup"])
    ]
    return [row for _, row in sorted(placed, key=lambda entry: entry[0])]


def markdown(header: list[str], lines: list[list[str]]) -> str:
    """Format a table."""
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines]
    )


def settings_cell(saved: Results, peer: str) -> str:
    """Give a peer's best flags: once if prefill and decode share them, else in that order."""
    found = saved.get("settings", {}).get(peer, {})
    flags = dict.fromkeys(found[kind] for kind in ("prefill", "decode") if kind in found)
    return "; ".join(f"`{each}`" for each in flags)


def heading(results: Results) -> str:
    """Name the machine."""
    return f"{results['setup']['cpu']}, {results['setup']['threads']} threads"


def report(results: Results) -> str:
    """Format the targets, and then the models that they were measured on."""
    rows = all_rows(results)
    measured = [row for row in rows if row.pairs]
    n_met = sum(row.score >= 1 for row in measured)
    models = [
        [
            model.label,
            str(saved["layers"]),
            f"{saved['file_bytes'] / 1e9:.1f}",
            f"{saved['token_bytes'] / 1e6:.0f}",
            f"{saved['prompt_macs'] / 1e9:.3f}",
            *(settings_cell(saved, peer) for peer in (LLAMA, IK)),
        ]
        for model in MODELS
        if (saved := results["models"].get(model.name))
    ]
    targets_header = ["measure", "model", WEIR, "beside", "ratio", "target", "met"]
    models_header = [
        "model",
        "layers",
        "GB",
        "MB a decoded token",
        "GMAC a prompt token",
        LLAMA,
        IK,
    ]
    return "\n\n".join(
        [
            f"{heading(results)}. Targets: {len(rows)}; measured: {len(measured)}; met: {n_met}.",
            markdown(targets_header, [row.cells() for row in rows]),
            markdown(models_header, models),
        ]
    )
