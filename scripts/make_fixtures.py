#!/usr/bin/env python3
"""Regenerate the model, block and real-model fixtures under tests/fixtures.

    pip install -r scripts/requirements.txt
    scripts/make_fixtures.py [--real]

Weights are seeded by the fixture's name, so a new fixture leaves the others unchanged. Reference
logits can differ in their last bits from one processor to another.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from fixtures import blocks, catalogue, gguf_file, hub_folder, real, reference, vocabulary, weights

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def write_model(folder: Path, model: catalogue.Model) -> None:
    """Write one model's checkpoints, its token ids and the logits that transformers gives."""
    rng = np.random.default_rng(list(model.name.encode()))
    tensors = weights.draw(model, rng)
    tokenizer = vocabulary.train(model.pre_tokenizer)

    if not model.quantised:
        hub_folder.write(folder, model, tensors, tokenizer)
    with tempfile.TemporaryDirectory() as scratch:
        hub_folder.write(Path(scratch), model, tensors, tokenizer, plain=True)
        network = reference.load(scratch)
        ids = reference.draw_ids(network, rng)
        np.save(folder / "logits.npy", reference.logits(network, ids))
    (folder / "ids.json").write_text(json.dumps(ids) + "\n")

    if model.gguf_parts:
        (folder / "gguf").mkdir()
        config = network.config.to_dict()
        gguf_file.write(folder / "gguf" / "model.gguf", model, config, tensors, tokenizer)


def emptied(folder: Path) -> Path:
    """Return the folder, created if need be, with nothing left from an earlier run."""
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--real",
        action="store_true",
        help="write the trained models' references instead (downloads 3 GB, needs 9 GB of memory)",
    )
    args = parser.parse_args()

    # One thread keeps the order of sums independent of the number of cores.
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()

    if args.real:
        (FIXTURES / "real").mkdir(parents=True, exist_ok=True)
        for name in real.MODELS:
            print(name, flush=True)
            real.write(FIXTURES / "real", name)
        return

    blocks.write_samples(emptied(FIXTURES / "blocks"))
    for model in catalogue.MODELS:
        print(model.name, flush=True)
        write_model(emptied(FIXTURES / "models" / model.name), model)


if __name__ == "__main__":
    main()
