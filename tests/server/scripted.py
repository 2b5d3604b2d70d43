"""Writes a tiny checkpoint whose weights script its replies, so that tests know every token.

A script is a list of pieces, each of which is one token. The chat template picks the script whose
name, in square brackets, is in the last user message: "[weather] Hi" calls a tool. A tool's result
gets the script "result", and anything else gets "hello".

    python tests/server/scripted.py FOLDER

The template writes a cue token for the script, and attention carries the cue forward. The FFN has
one unit for each pair of cue and token, which names the next token. Without a cue in the window,
the token alone decides. Where a constraint forbids the script, the model closes what is open.
"""

import json
import struct
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

END = "<|im_end|>"
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
HEAD = 32  # also the most scripts
WINDOW = 256  # keeps a long prompt cheap; a script that ends must be shorter


def thought(*pieces):
    """Reasoning, which is skipped if the request turns thinking off."""
    return ["<think>", "\n" + pieces[0], *pieces[1:-1], pieces[-1] + "\n", "</think>", "\n\n"]


def call(name, arguments):
    """A tool call, with its arguments in two pieces."""
    text = json.dumps(arguments, ensure_ascii=False)
    half = len(text) // 2
    opening = f'\n{{"name": "{name}", "arguments": '
    return ["<tool_call>", opening, text[:half], text[half:] + "}\n", "</tool_call>"]


# A piece is text or bytes. One that comes again in a script goes on as it did the first time.
SCRIPTS = {
    "hello": [*thought("A greeting", " is due."), "Hello", " from", " Weir", "."],
    "result": [*thought("The tool", " has answered."), "It is", " sunny", " in Paris", "."],
    "weather": [*thought("I need", " the tool."), *call("get_weather", {"city": "Paris"})],
    "json": [*thought("An object", " is wanted."), '{"city": ', '"Paris", ', '"days": 3', "}"],
    "plain": ["No", " reasoning", " here", "."],
    "emoji": ["Smile ", b"\xf0\x9f", b"\x98\x80", " done?\n", "More"],
    "markup": [
        *thought("Some <i>markup</i>", " follows."),
        "# Title\n\n",
        "Some **bold** text, `code` and a [link](https://example.com).\n\n",
        "- one\n- two\n\n",
        "```c\nint main(void) { return 1 < 2; }\n```\n\n",
        '<script>document.title = "ran"</script> <img src=x onerror="document.title = 1">',
    ],
    "endless": ["On", " and", " on", " and"],
    "ponder": ["<think>", "\nHmm", ", well", ", yes", ", well", "</think>", "\n\n", "Decided", "."],
}

TEMPLATE = r"""
{%- set system = messages[0].content if messages[0].role == 'system' else '' %}
{%- if system or tools %}
    {{- '<|im_start|>system\n' + system }}
    {%- if tools %}
        {{- '\n\n<tools>\n' }}
        {%- for tool in tools %}{{ tool | tojson + '\n' }}{% endfor %}
        {{- '</tools>\nCall one as <tool_call>\n{"name": NAME, "arguments": {}}\n</tool_call>' }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'system' %}
        {%- if not loop.first %}{{ raise_exception('A system message must be first.') }}{% endif %}
    {%- elif message.role == 'user' %}
        {{- '<|im_start|>user\n' + message.content + '<|im_end|>\n' }}
    {%- elif message.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + message.content }}
        {{- '\n</tool_response><|im_end|>\n' }}
    {%- elif message.role == 'assistant' %}
        {{- '<|im_start|>assistant\n' }}
        {%- if message.reasoning_content %}
            {{- '<think>\n' + message.reasoning_content | trim + '\n</think>\n\n' }}
        {%- endif %}
        {{- '' + message.content }}
        {%- for call in message.tool_calls or [] %}
            {%- if message.content or not loop.first %}{{ '\n' }}{% endif %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson + '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- else %}
        {{- raise_exception('Unknown role: ' + message.role) }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {%- set last = messages | selectattr('role', 'in', ['user', 'tool']) | list | last %}
    {%- for name in NAMES if last %}
        {%- if (name == 'result' if last.role == 'tool' else '[' + name + ']' in last.content) %}
            {{- '<|cue:' + name + '|>' }}{% break %}
        {%- endif %}
    {%- endfor %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}
"""


def as_bytes(piece):
    return piece if isinstance(piece, bytes) else piece.encode()


def successors(script):
    """Token -> next token. The prompt ends in one newline, or in two after empty reasoning."""
    table = {}
    for token, following in pairwise(map(as_bytes, ["\n", *script, END])):
        table.setdefault(token, following)
    table.setdefault(b"\n\n", table[b"\n"])
    return table


def tokenizer(pieces, added):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {b: chr(b) for b in printable} | {b: chr(256 + i) for i, b in enumerate(others)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "added_tokens": [
            {"id": len(pieces) + i, "content": text, "special": text not in TAGS, **flags}
            for i, text in enumerate(added)
        ],
        "pre_tokenizer": {**byte_level, "use_regex": False},
        "decoder": {**byte_level, "use_regex": False},
        "model": {
            "type": "BPE",
            "vocab": {"".join(map(letters.get, piece)): i for i, piece in enumerate(pieces)},
            "merges": [[letters[10], letters[10]]],
        },
    }


def weights(tables, ids):
    """The residual stream holds a constant, the cue, the token and the token to come."""
    known = dict.fromkeys(t for table in tables.values() for pair in table.items() for t in pair)
    now = {token: 1 + HEAD + i for i, token in enumerate(known)}
    coming = {token: place + len(known) for token, place in now.items()}
    rules = [(cue, *pair) for cue, table in enumerate(tables.values()) for pair in table.items()]
    width, units = (-(-n // 32) * 32 for n in (1 + HEAD + 2 * len(known), len(rules)))

    embedding, head = np.zeros((2, len(ids), width))
    query, key, value, output = np.zeros((4, HEAD, width))
    gate, up, down = np.zeros((3, units, width))
    embedding[:, 0] = 1
    query[-1, 0] = key[-1, 1 : 1 + HEAD] = 20  # the dimension that RoPE turns least
    for cue, name in enumerate(tables):
        embedding[ids[f"<|cue:{name}|>".encode()], 1 + cue] = 1
        value[cue, 1 + cue], output[cue, 1 + cue] = 2**0.5, 1
    for unit, (cue, token, following) in enumerate(rules):
        gate[unit, now[token]], up[unit, 1 + cue], down[unit, coming[following]] = 30, 1, 0.1
    for token in known:
        embedding[ids[token], now[token]] = 1
        head[ids[token], coming[token]] = 600
        if following := next((table[token] for table in tables.values() if token in table), None):
            head[ids[following], now[token]] = 300
    for rank, closer in enumerate([*'0,:]}"', END], 1):
        head[ids[closer.encode()], 0] = 30 * rank

    unit_length = np.full(width, width**-0.5)
    layer = {
        "input_layernorm": unit_length,
        "self_attn.q_proj": query,
        "self_attn.k_proj": key,
        "self_attn.v_proj": value,
        "self_attn.o_proj": output.T,
        "post_attention_layernorm": unit_length,
        "mlp.gate_proj": gate,
        "mlp.up_proj": up,
        "mlp.down_proj": down.T,
    }
    return {
        "model.embed_tokens": embedding,
        **{f"model.layers.0.{name}": tensor for name, tensor in layer.items()},
        "model.norm": unit_length,
        "lm_head": head,
    }


def safetensors(tensors):
    header, body = {}, b""
    for name, tensor in tensors.items():
        data = tensor.astype("<f4").tobytes()
        extent = [len(body), len(body) + len(data)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": extent}
        body += data
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + body


def write(folder, context=131072, **scripts):
    """Writes the checkpoint, with `scripts` added to SCRIPTS, and returns its folder."""
    tables = {name: successors(script) for name, script in (SCRIPTS | scripts).items()}
    added = ["<|im_start|>", END, *TAGS, *(f"<|cue:{name}|>" for name in tables)]
    pieces = dict.fromkeys(bytes([byte]) for byte in range(256))
    pieces |= {token: None for table in tables.values() for token in table}
    pieces = [piece for piece in pieces if piece not in map(str.encode, added)]
    ids = {token: i for i, token in enumerate([*pieces, *map(str.encode, added)])}
    tensors = weights(tables, ids)
    units, width = tensors["model.layers.0.mlp.up_proj"].shape
    config = {
        "architectures": ["MistralForCausalLM"],
        "model_type": "mistral",
        "eos_token_id": ids[END.encode()],
        "head_dim": HEAD,
        "hidden_act": "silu",
        "hidden_size": width,
        "intermediate_size": units,
        "max_position_embeddings": context,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-9,
        "rope_theta": 1e9,
        "sliding_window": WINDOW,
        "tie_word_embeddings": False,
        "vocab_size": len(ids),
    }
    template = TEMPLATE.strip().replace("NAMES", json.dumps(list(tables)))
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(pieces, added)))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (folder / "chat_template.jinja").write_text(template)
    (folder / "model.safetensors").write_bytes(safetensors(tensors))
    return folder


if __name__ == "__main__":
    write(sys.argv[1])
