#!/usr/bin/env python3
"""Regenerate the model, block and real-model fixtures under tests/fixtures.

    pip install -r scripts/requirements.txt
    scripts/make_fixtures.py --llama-cpp CHECKOUT [NAME...]
    scripts/make_fixtures.py --real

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
from fixtures import (
    blocks,
    catalogue,
    converter,
    gguf_file,
    hub_folder,
    mtp,
    real,
    reference,
    vocabulary,
    weights,
)

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"


def write_model(folder: Path, model: catalogue.Model, llama_cpp: Path) -> None:
    """Write one model's checkpoints, its token ids and the logits that transformers gives."""
    rng = np.random.default_rng(list(model.name.encode()))
    tensors = weights.draw(model, rng)
    tokenizer = vocabulary.train(model.config["model_type"], model.pre_tokenizer)

    if not model.quantised:
        hub_folder.write(folder, model, tensors, tokenizer)
    with tempfile.TemporaryDirectory() as scratch:
        hub_folder.write(Path(scratch), model, tensors, tokenizer, plain=True)
        network = reference.load(scratch)
        ids = reference.draw_ids(network, rng)
        np.save(folder / "logits.npy", reference.logits(network, ids))
    (folder / "ids.json").write_text(json.dumps(ids) + "\n")
    if model.has_head:
        mtp.write(folder, network, mtp.Head(model, tensors, tokenizer), rng)

    if not model.has_gguf:
        return
    path = emptied(folder / "gguf") / "model.gguf"
    if model.converted:
        converter.convert(llama_cpp, folder, path, model)
    else:
        gguf_file.write(path, model, network.config.to_dict(), tensors, tokenizer)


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
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        metavar="CHECKOUT",
        help="llama.cpp's source, whose converter writes the GGUF files; it need not be built",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a model, or 'blocks' (default: all of them)"
    )
    args = parser.parse_args()
    known = ["blocks", *(model.name for model in catalogue.MODELS)]
    names = args.names or known
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"no fixture is called {unknown[0]}; there are {', '.join(known)}")
    models = [model for model in catalogue.MODELS if model.name in names]
    converts = not args.real and any(model.has_gguf and model.converted for model in models)
    if converts and not (args.llama_cpp and (args.llama_cpp / "convert_hf_to_gguf.py").is_file()):
        parser.error("--llama-cpp must name a checkout that has convert_hf_to_gguf.py")

    # One thread keeps the order of sums independent of the number of cores.
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()

    if args.real:
        (FIXTURES / "real").mkdir(parents=True, exist_ok=True)
        for name in real.MODELS:
            print(name, flush=True)
            real.write(FIXTURES / "real", name)
        return

    if "blocks" in names:
        blocks.write_samples(emptied(FIXTURES / "blocks"))
    for model in models:
        print(model.name, flush=True)
        write_model(emptied(FIXTURES / "models" / model.name), model, args.llama_cpp)


if __name__ == "__main__":
    main()
