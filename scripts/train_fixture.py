#!/usr/bin/env python3
"""Train tests/fixtures/trained: a tiny Qwen3.5 hybrid whose MTP head drafts tokens that it accepts.

    pip install -r scripts/requirements.txt
    scripts/train_fixture.py

The trunk learns from the running Python's reference manual and standard library. The head then
learns the trunk's choices. A run is seeded, but its result depends on the processor and on the
version of Python.
"""

import argparse
import copy
import math
import platform
import re
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from fixtures import catalogue, hub_folder, mtp, vocabulary
from fixtures.weights import Tensor
from torch.nn.functional import cross_entropy
from transformers import DynamicCache, Qwen3_5ForCausalLM, Qwen3_5TextConfig

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "trained"

MODEL = catalogue.Model(
    "trained",
    catalogue.config(
        "qwen3_5_text",
        hidden=96,
        heads=2,
        kv_heads=1,
        ffn=256,
        tied=True,
        full_attention_interval=4,
        head_dim=32,
        layer_types=3 * ["linear_attention"] + ["full_attention"],
        linear_conv_kernel_dim=4,
        linear_key_head_dim=32,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_value_head_dim=32,
        max_position_embeddings=32768,
        num_hidden_layers=4,
        rms_norm_eps=1e-6,
        rope_parameters={
            "mrope_interleaved": True,
            "mrope_section": [2, 1, 1],
            "partial_rotary_factor": 0.25,
            "rope_theta": 10000.0,
            "rope_type": "default",
        },
        vocab_size=512,
        **catalogue.QWEN_HEAD,
    ),
)

PROMPTS = 8  # of each kind
WINDOW = 128  # tokens in a training sequence
TRUNK_STEPS, TRUNK_BATCH, TRUNK_RATE = 850, 12, 5e-3
HEAD_STEPS, HEAD_BATCH, HEAD_RATE = 900, 8, 6e-3
LESSONS = 2048  # sequences for the head, of which the trunk writes half
LEAD = 32  # tokens of real text before the trunk writes on
DEPTH_WEIGHTS = (1.0, 0.6, 0.4)  # in the head's loss: the first draft, and two chained ones
TEACHER_TEMPERATURE = 0.5  # a draft counts only if it is the trunk's choice, so favour that
MEASURED_TOKENS = 128

CREDIT = """\
# A trained fixture

`scripts/train_fixture.py` writes this folder. The model and its tokenizer were trained on the
reference manual (`pydoc_data.topics`) and the standard library of Python {version}. `prompts.json`
quotes parts of both that were left out of the training.

That text is copyright (c) 2001 Python Software Foundation; all rights reserved. It is used under
the [PSF License Agreement](https://docs.python.org/3/license.html).
"""


def read_prose() -> tuple[str, list[str]]:
    """Return the manual's paragraphs, each once, and the first words of some that are left out."""
    blocks = (" ".join(block.split()) for text in topics.values() for block in text.split("\n\n"))
    paragraphs = list(dict.fromkeys(b for b in blocks if re.fullmatch(r"[A-Z].{60,}[.:]", b)))
    long = [paragraph for paragraph in paragraphs if len(paragraph) > 200]
    held = long[:: len(long) // PROMPTS][:PROMPTS]
    text = "\n\n".join(paragraph for paragraph in paragraphs if paragraph not in held)
    return text, [" ".join(paragraph.split()[:12]) for paragraph in held]


def read_code() -> tuple[str, list[str]]:
    """Return the library's modules, and the start of a method from some that are left out."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    sources = [path.read_text(encoding="utf-8") for path in paths]
    method = re.compile(r"^    def [a-z]\w+\(self.*\):\n        [a-z].*", re.MULTILINE)
    starts = [(source, found[0]) for source in sources if (found := method.search(source))]
    held = dict(starts[:: len(starts) // PROMPTS][:PROMPTS])
    return "\n".join(source for source in sources if source not in held), list(held.values())


def windows(corpora: list[torch.Tensor], count: int) -> torch.Tensor:
    """Draw [count, WINDOW + 1] tokens, from each corpus in turn."""
    drawn = []
    for row in range(count):
        corpus = corpora[row % len(corpora)]
        start = int(torch.randint(len(corpus) - WINDOW, ()))
        drawn.append(corpus[start : start + WINDOW + 1])
    return torch.stack(drawn)


def optimise(
    parameters: Iterable[torch.Tensor], loss: Callable[[], torch.Tensor], steps: int, rate: float
) -> None:
    """Run AdamW, with a rate that rises quickly, holds, and falls to nothing in the last half."""
    parameters = list(parameters)
    groups = [
        {"params": [p for p in parameters if p.ndim == 2], "weight_decay": 0.05},
        {"params": [p for p in parameters if p.ndim != 2], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    for step in range(1, steps + 1):
        for group in optimiser.param_groups:
            group["lr"] = rate * min(step / 50, 1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {value.item():.3f}", flush=True)
    # What follows must see the weights that the file will hold.
    for parameter in parameters:
        parameter.requires_grad_(False).copy_(parameter.bfloat16())


def train_trunk(corpora: list[torch.Tensor]) -> Any:
    """Return a trunk that has learnt to predict the next token."""
    trunk = Qwen3_5ForCausalLM(Qwen3_5TextConfig(**copy.deepcopy(MODEL.config)))
    # transformers starts with states that forget nearly everything at each token.
    for name, parameter in trunk.named_parameters():
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-4, -1.5, len(parameter))
        elif name.endswith("conv1d.weight"):
            parameter.data.uniform_(-0.5, 0.5)

    def loss() -> torch.Tensor:
        ids = windows(corpora, TRUNK_BATCH)
        logits = trunk(ids[:, :-1], use_cache=False).logits
        return cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    optimise(trunk.parameters(), loss, TRUNK_STEPS, TRUNK_RATE)
    return trunk.eval()


def continue_greedily(trunk: Any, ids: torch.Tensor, count: int) -> torch.Tensor:
    """Append the trunk's next `count` choices to each row."""
    cache, pieces = DynamicCache(config=trunk.config), [ids]
    for _ in range(count):
        pieces.append(trunk(pieces[-1], cache=cache, logits_to_keep=1).logits.argmax(-1))
    return torch.cat(pieces, dim=1)


class Head:
    """The head that fixtures/mtp.py describes, made to draft from every position at once."""

    def __init__(self, trunk: Any) -> None:
        names, hidden = mtp.names(MODEL.config), trunk.config.hidden_size
        self.trunk = trunk
        self.layer = copy.deepcopy(trunk.model.layers[-1])  # a better start than random weights
        self.norm = copy.deepcopy(trunk.model.norm)
        self.embedding_norm = type(self.norm)(hidden, trunk.config.rms_norm_eps)
        self.hidden_norm = type(self.norm)(hidden, trunk.config.rms_norm_eps)
        self.join = torch.nn.Linear(2 * hidden, hidden, bias=False)
        self.tensors = {
            names.embedding_norm: self.embedding_norm.weight,
            names.hidden_norm: self.hidden_norm.weight,
            names.join: self.join.weight,
            names.norm: self.norm.weight,
            **{names.layer + name: tensor for name, tensor in self.layer.named_parameters()},
        }
        for tensor in self.tensors.values():
            tensor.requires_grad_()

    def drafts(self, states: torch.Tensor, ids: torch.Tensor) -> list[torch.Tensor]:
        """Return logits by depth d, as [batch, rows, vocabulary]. Row p predicts ids[p + d + 2].

        That row is the d-th of the chain from position p. It attends to the rows up to p that the
        trunk fed, and to its own chain.
        """
        batch, rows = len(ids), ids.shape[1] - len(DEPTH_WEIGHTS)
        states, cache, logits = states[:, :rows], DynamicCache(config=self.trunk.config), []
        visible = torch.ones(rows, rows, dtype=torch.bool).tril()
        for depth in range(len(DEPTH_WEIGHTS)):
            embedded = self.trunk.model.embed_tokens(ids[:, depth + 1 : depth + 1 + rows])
            halves = [self.embedding_norm(embedded), self.hidden_norm(states)]
            positions = torch.arange(depth, depth + rows).expand(3, batch, rows)
            output = self.layer(
                self.join(torch.cat(halves, dim=-1)),
                position_embeddings=self.trunk.model.rotary_emb(states, positions),
                attention_mask=torch.where(visible, 0.0, -math.inf)[None, None],
                cache=cache,
            )
            states = self.norm(output)
            logits.append(self.trunk.lm_head(states))
            visible = torch.cat([visible, torch.eye(rows, dtype=torch.bool)], dim=1)
        return logits


def train_head(trunk: Any, corpora: list[torch.Tensor]) -> Head:
    """Return a head that has learnt the trunk's choices, on real text and on the trunk's own."""
    real, leads = windows(corpora, LESSONS)[:, :WINDOW].chunk(2)
    written = [continue_greedily(trunk, part[:, :LEAD], WINDOW - LEAD) for part in leads.split(256)]
    ids = torch.cat([real, *written])
    states = torch.cat(
        [trunk.model(part, use_cache=False).last_hidden_state for part in ids.split(16)]
    )
    head = Head(trunk)

    def loss() -> torch.Tensor:
        chosen = torch.randint(LESSONS, (HEAD_BATCH,))
        teacher = (trunk.lm_head(states[chosen]) / TEACHER_TEMPERATURE).softmax(-1)
        total = torch.zeros(())
        for depth, logits in enumerate(head.drafts(states[chosen], ids[chosen])):
            wanted = teacher[:, depth + 1 : depth + 1 + logits.shape[1]].flatten(0, 1)
            # The student is sharpened too, so that its probabilities stay on the trunk's scale.
            student = logits.flatten(0, 1) / TEACHER_TEMPERATURE
            total = total + DEPTH_WEIGHTS[depth] * cross_entropy(student, wanted)
        return total / sum(DEPTH_WEIGHTS)

    optimise(head.tensors.values(), loss, HEAD_STEPS, HEAD_RATE)
    return head


def acceptance(head: Head, prompts: list[list[int]]) -> list[float]:
    """Return, by depth, the share of drafts accepted in chains that were right until then."""
    hits = []
    for prompt in prompts:
        count = MEASURED_TOKENS + len(DEPTH_WEIGHTS)
        ids = continue_greedily(head.trunk, torch.tensor([prompt]), count)
        states = head.trunk.model(ids, use_cache=False).last_hidden_state
        rows = torch.arange(MEASURED_TOKENS) + len(prompt) - 1
        drafts = enumerate(head.drafts(states, ids))
        hits.append(torch.stack([x[0, rows].argmax(-1) == ids[0, rows + d + 2] for d, x in drafts]))
    accepted = torch.cat(hits, dim=1).cumprod(0).sum(1).tolist()
    offered = [len(prompts) * MEASURED_TOKENS, *accepted[:-1]]
    return [right / max(total, 1) for right, total in zip(accepted, offered, strict=True)]


def main() -> None:
    """Run the command line."""
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decayed states are full of them, and they are slow
    torch.manual_seed(0)

    (prose, prose_prompts), (code, code_prompts) = read_prose(), read_code()
    # As much code as prose, taken from all over the library, so that both get their merges.
    sample = code.splitlines(keepends=True)[:: len(code) // len(prose)]
    size = MODEL.config["vocab_size"]
    tokenizer = vocabulary.train("qwen3_5_text", MODEL.pre_tokenizer, [prose, *sample], size)
    corpora = [torch.tensor(tokenizer.encode(text).ids) for text in (prose, code)]

    trunk = train_trunk(corpora)
    head = train_head(trunk, corpora)

    FOLDER.mkdir(exist_ok=True)
    tensors = {
        name: Tensor.rounded(tensor.numpy(), MODEL.format)
        for name, tensor in (*trunk.named_parameters(), *head.tensors.items())
    }
    hub_folder.write(FOLDER, MODEL, tensors, tokenizer)
    prompts = {"prose": prose_prompts, "code": code_prompts}
    hub_folder.write_json(FOLDER / "prompts.json", prompts)
    (FOLDER / "README.md").write_text(CREDIT.format(version=platform.python_version()))

    for kind, texts in prompts.items():
        shares = acceptance(head, [tokenizer.encode(text).ids for text in texts])
        print(f"{kind}: drafts accepted, by depth:", ", ".join(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    main()
