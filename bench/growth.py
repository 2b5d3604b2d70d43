#!/usr/bin/env python3
"""Print the CPU time and peak memory of text handling at a usual size and at ten times that.

A ratio near 10 is linear growth, and one near 100 quadratic. Small ones are mostly start-up.
The memory of a reply is mostly the driver's own record of its pieces.
"""

import argparse
import base64
import itertools
import json
import random
import resource
import string
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gguf

Job = tuple[list[str | Path], str]  # a program of the build with its arguments, and its input

TEXTS = {
    "words": [" the", " river", " Weir", ",", " 42", "\n"],
    "one letter": "Z",
    "letters": string.ascii_letters,
    "digits": string.digits,
    "CJK": [chr(code) for code in range(0x4E00, 0x9FA5)],
    "marks": [chr(code) for code in range(0x300, 0x370)],
    "punctuation": string.punctuation,
    "white space": " \t\n",
    "spaces": " ",
}
KINDS = ["json", "tiktoken", "llama", "gpt-2", "qwen2", "deepseek-llm"]  # the last four are GGUF
SHIFTED = [*range(33), *range(127, 161), 173]
BYTE_SPELLINGS = {byte: 256 + i for i, byte in enumerate(SHIFTED)}
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content | trim }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "{% endfor %}"
)


def write_model(folder: Path, kind: str, n_tokens: int = 10_000, n_added: int = 1) -> Path:
    """Write a tokenizer of the bytes, some runs of spaces and of Z, and short strings."""
    letters = string.ascii_letters + string.digits
    short = ("".join(word) for n in (2, 3) for word in itertools.product(letters, repeat=n))
    words = [*map(chr, range(256)), "  ", "   ", *itertools.islice(short, n_tokens), "ZZZZ"]
    spelled = [word.translate(BYTE_SPELLINGS) for word in words]
    merges = [f"{word[: len(word) // 2]} {word[len(word) // 2 :]}" for word in spelled[256:]]
    added = [{"id": 0, "content": f"<|extra_{i}|>", "special": True} for i in range(n_added)]
    config: dict[str, object] = {"chat_template": TEMPLATE}
    if kind == "json":
        vocab = {word: i for i, word in enumerate(spelled)}
        spec = {"model": {"vocab": vocab, "merges": merges}, "added_tokens": added}
        text = json.dumps({**spec, "pre_tokenizer": {"type": "ByteLevel"}})
        (folder / "tokenizer.json").write_text(text)
    elif kind == "tiktoken":
        codes = (base64.b64encode(word.encode("latin-1")).decode() for word in words)
        (folder / "tiktoken.model").write_text("".join(f"{c} {i}\n" for i, c in enumerate(codes)))
        config.update(tokenizer_class="TikTokenTokenizer")
        config.update(added_tokens_decoder={len(words): added[0]})
    else:
        writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
        writer.add_tokenizer_model("llama" if kind == "llama" else "gpt2")
        writer.add_tokenizer_pre(kind)
        marked = [word.replace(" ", "▁") for word in words] + [f"<0x{i:02X}>" for i in range(256)]
        writer.add_token_list(marked if kind == "llama" else spelled)
        writer.add_token_scores([-float(i) for i in range(len(marked))])
        writer.add_token_merges(merges)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return folder / "vocabulary.gguf"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def text_job(kind: str, name: str, folder: Path, scale: int) -> Job:
    """Tokenize 100 kB of one sort of text."""
    units = random.Random(1).choices(TEXTS[name], k=100_000 * scale)
    text = "".join(units).encode()[: 100_000 * scale].decode(errors="ignore")
    return ["weir", "tokenize", write_model(folder, kind), "--file", "-"], text + "1"


def vocabulary_job(kind: str, folder: Path, scale: int) -> Job:
    """Load 24,000 tokens."""
    return ["weir", "tokenize", write_model(folder, kind, 24_000 * scale), "--file", "-"], "a"


def added_job(folder: Path, scale: int) -> Job:
    """Load 10,000 added tokens, and find each."""
    model = write_model(folder, "json", n_added=10_000 * scale)
    text = "".join(f"<|extra_{i}|>" for i in range(10_000 * scale))
    return ["weir", "tokenize", model, "--file", "-"], text


def tools(count: int) -> list[object]:
    """Give tools of 20 parameters each."""
    properties = {f"p{i}": {"type": "string", "description": "Some text."} for i in range(20)}
    return [{"name": f"f{i}", "parameters": {"properties": properties}} for i in range(count)]


def request_job(n_messages: int, n_tools: int, folder: Path, scale: int) -> Job:
    """Render and tokenize a conversation."""
    turn = [{"role": role, "content": "the river " * 50} for role in ("user", "assistant")]
    request = {"messages": turn * max(1, n_messages * scale // 2), "tools": tools(n_tools * scale)}
    return ["weir", "tokenize", write_model(folder, "json"), "--messages", "-"], json.dumps(request)


def reply_job(n_tools: int, n_bytes: int, folder: Path, scale: int) -> Job:
    """Compile tools, and read a reply that is half text and half a call, a byte to a token."""
    half = "a" * (n_bytes * scale // 2)
    reply = half + '<tool_call>{"name": "f0", "arguments": {"p0": "' + half + '"}}</tool_call>'
    request = {"tools": json.dumps(tools(max(1, n_tools * scale))), "runs": [[*reply.encode()]]}
    return ["tests/reply_probe", write_model(folder, "json")], json.dumps(request) + "\n"


def jobs() -> Iterator[tuple[str, Callable[[Path, int], Job]]]:
    """Give each job, named with its size at 1x."""
    for kind, name in itertools.product(KINDS, TEXTS):
        yield f"100 kB of {name}, {kind}", partial(text_job, kind, name)
    for kind in KINDS[:4]:
        yield f"24,000 tokens, {kind}", partial(vocabulary_job, kind)
    yield "10,000 added tokens", added_job
    yield "1,000 messages", partial(request_job, 1000, 0)
    yield "100 tools, rendered", partial(request_job, 0, 100)
    yield "100 tools, compiled", partial(reply_job, 100, 0)
    yield "a reply of 20,000 tokens", partial(reply_job, 0, 20_000)


def measure(build: Path, make: Callable[[Path, int], Job], scale: int) -> tuple[float, float]:
    """Give a job's CPU seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        (program, *arguments), text = make(Path(folder), scale)
        command = ["time", "-f", "%M", build / program, *arguments]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if done.returncode or not done.stdout.startswith("["):
        raise SystemExit(done.stdout + done.stderr)
    return seconds, int(done.stderr.split()[-1]) / 1024


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with the tests")
    parser.add_argument("--only", default="", help="run the jobs with this in their names")
    args = parser.parse_args()
    print("| job at 1x | ms | at 10x | ratio | MiB | at 10x | ratio |\n" + "|---" * 7 + "|")
    for name, make in jobs():
        if args.only in name:
            (time, memory), (time_10, memory_10) = (measure(args.build, make, n) for n in (1, 10))
            times = f"{time * 1000:.0f} | {time_10 * 1000:.0f} | {time_10 / time:.1f}"
            sizes = f"{memory:.0f} | {memory_10:.0f} | {memory_10 / memory:.1f}"
            print(f"| {name} | {times} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
