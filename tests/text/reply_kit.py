"""A small template for each syntax of tool calls, and the driver that reads replies."""

import dataclasses
import json
import re
import subprocess

from text.conversations import assistant, call, tool, user
from text.jinja_reference import SPECIAL_TOKENS, reference_text

TEXT, REASONING, CALL, ARGUMENTS = range(4)
AUTO, NONE, REQUIRED = range(3)
CLOSE_REASONING = -1


def chat_template(each, before="", between="", after="", gap="", frame="\n", preface=""):
    """`each` writes the call `f`; the others are plain text."""
    before, between, after, gap, frame = (
        "{{ " + json.dumps(text, ensure_ascii=False) + " }}"
        for text in (before, between, after, gap, frame)
    )
    return (
        preface + "{{ tools | tojson }}{% for m in messages %}"
        "{% if m.role != 'assistant' %}{{ m.content }}<|end_header_id|>{% else %}"
        "{% if m.reasoning_content %}"
        f"<think>{frame}{{{{ m.reasoning_content }}}}{frame}</think>{frame}{frame}"
        "{% endif %}{{ m.content }}{% if m.tool_calls %}"
        f"{{% if m.content %}}{gap}{{% endif %}}{before}"
        "{% for c in m.tool_calls %}{% set f = c.function %}"
        f"{{% if not loop.first %}}{between}{{% endif %}}{each}"
        f"{{% endfor %}}{after}{{% endif %}}</s>{{% endif %}}{{% endfor %}}"
    )


def members(each):
    return "{% for k, v in f.arguments.items() %}" + each + "{% endfor %}"


NAME, OBJECT = "{{ f.name }}", "{{ f.arguments | tojson }}"
NAMED = '{"name": "' + NAME + '", "arguments": ' + OBJECT
VALUE = "{{ v if v is string else v | tojson }}"
PYTHON_VALUE = "{{ v | tojson if v is mapping or (v is sequence and v is not string) else v }}"
DEEPSEEK_LIST = {"before": "<｜tool▁calls▁begin｜>", "after": "<｜tool▁calls▁end｜>", "frame": ""}


def xml(value):
    each = members("<parameter={{ k }}>\n" + value + "\n</parameter>\n")
    body = f"<tool_call>\n<function={NAME}>\n{each}{{{{ '' }}}}</function>\n</tool_call>"
    return chat_template(body, between="\n", gap="\n\n")


TEMPLATES = {
    "hermes": chat_template(f"<tool_call>\n{NAMED}}}\n</tool_call>", between="\n", gap="\n"),
    "xml": xml(VALUE),
    "xml-python": xml(PYTHON_VALUE),
    "glm": chat_template(
        f"<tool_call>{NAME}"
        + members("<arg_key>{{ k }}</arg_key><arg_value>" + VALUE + "</arg_value>")
        + "</tool_call>",
        frame="",
    ),
    "deepseek-v3": chat_template(
        f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{NAME}\n```json\n{OBJECT}\n```<｜tool▁call▁end｜>",
        between="\n",
        **DEEPSEEK_LIST,
    ),
    "deepseek-v3.1": chat_template(
        f"<｜tool▁call▁begin｜>{NAME}<｜tool▁sep｜>{OBJECT}<｜tool▁call▁end｜>", **DEEPSEEK_LIST
    ),
    "deepseek-v3.2": chat_template(
        f'<｜DSML｜invoke name="{NAME}">\n'
        + members(
            '<｜DSML｜parameter name="{{ k }}" string="{{ (v is string) | tojson }}">'
            + VALUE
            + "</｜DSML｜parameter>\n"
        )
        + "</｜DSML｜invoke>\n",
        before="<｜DSML｜function_calls>\n",
        after="</｜DSML｜function_calls>",
        gap="\n\n",
        frame="",
    ),
    "kimi": chat_template(
        f"<|tool_call_begin|>functions.{NAME}:{{{{ loop.index0 }}}}"
        f"<|tool_call_argument_begin|>{OBJECT}<|tool_call_end|>",
        before="<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
        frame="",
    ),
    "mistral-list": chat_template(NAMED + ', "id": "{{ c.id }}"}', "[TOOL_CALLS][", ", ", "]"),
    "mistral": chat_template(f"[TOOL_CALLS]{NAME}[ARGS]{OBJECT}"),
    "granite": chat_template(
        NAMED + "}", "<|tool_call|>[", ", ", "]", preface="<|tool_call|> followed by a JSON list"
    ),
    "llama": "{{ tools | tojson }}{% for m in messages %}"
    "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    + NAMED.replace('"arguments"', '"parameters"')
    + "}</s>{% else %}{{ m.content }}<|end_header_id|>{% endif %}{% endfor %}",
}

MARKERS = [
    *("<s>", "</s>", "<|end_header_id|>", "<|python_tag|>", "｜DSML｜"),
    *("<think>", "</think>", "[THINK]", "[/THINK]", "<tool_call>", "</tool_call>"),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    *("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁sep｜>"),
    *("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<|tool_call|>"),
    *("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>"),
    *("<|tool_call_argument_begin|>", "<|tool_call_end|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
]

EDIT = tool(
    "edit",
    "Replaces text.",
    {
        "old": {"type": "string"},
        "digits": {"type": "string", "maxLength": 4},
        "mode": {"type": "string", "enum": ["all", "a<b", 'say "x"\n']},
        "line": {"type": "integer", "minimum": -5, "maximum": 500},
        "force": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "ranges": {"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
        "extra": {"type": "object"},
        "any": {},
    },
    ["old"],
)
# Its name starts the other's.
PING = tool("ed", "Takes nothing.", {}, [])
for _entry in (EDIT, PING):
    _entry["function"]["parameters"]["additionalProperties"] = False
TOOLS = [EDIT, PING]

EDIT_ARGUMENTS = {
    "line": -3,
    "old": '\n    if a < b: "é😀\\n"\t\x01</p>\n\n',
    "digits": "42",
    "mode": "a<b",
    "force": True,
    "note": None,
    "ranges": [[1, 2.5], []],
    "extra": {"k": ["}", False, "</parameter>"]},
    "any": "42 apples",
}
CALLS = [("edit", EDIT_ARGUMENTS), ("ed", {}), ("edit", {"old": "", "note": "Nones", "any": 7})]


@dataclasses.dataclass
class Reply:
    reasoning: str = ""
    text: str = ""
    calls: list = dataclasses.field(default_factory=list)


def as_reply(result):
    """Checks that every token was taken, and that the reply is whole."""
    assert result["whole"] and result["may_end"], result
    reply = joined(result)
    reply.calls = [(name, json.loads(arguments)) for name, arguments in reply.calls]
    return reply


def joined(result):
    reply = Reply()
    for part, text in result["pieces"]:
        assert text
        if part == CALL:
            reply.calls.append([text, ""])
        elif part == ARGUMENTS:
            reply.calls[-1][1] += text
        elif part == REASONING:
            reply.reasoning += text
        else:
            reply.text += text
    return reply


def render_turn(source, reply, tools=TOOLS):
    """The end of the prompt, and what the model would write after it, both by jinja2."""
    request = {"tools": tools, "chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
    calls = [call(*entry, call_id=f"call0000{i}") for i, entry in enumerate(reply.calls)]
    turn = assistant(reply.text, reasoning_content=reply.reasoning or None, tool_calls=calls)
    prompt = reference_text(source, {**request, "messages": [user("Hi")]})
    whole = reference_text(
        source, {**request, "messages": [user("Hi"), turn], "add_generation_prompt": False}
    )
    assert whole.startswith(prompt)
    ends = r"(</s>|<\|im_end\|>|<\|eot_id\|>|<｜end▁of▁sentence｜>)\s*$"
    return prompt[-40:], re.sub(ends, "", whole[len(prompt) :])


def _byte_spellings():
    """GPT-2's printable character for each byte."""
    others = iter(range(256, 512))
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    return [chr(byte if byte in printable else next(others)) for byte in range(256)]


class Reader:
    """A vocabulary of the 256 bytes, further `pieces` and added `markers`, and its driver."""

    def __init__(self, build, folder, pieces=(), markers=MARKERS, special=True, config=None):
        pieces = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *pieces])
        spellings = _byte_spellings()
        added = [marker.encode() for marker in markers]
        plain = [piece for piece in pieces if piece not in added]
        self.ids = {piece: i for i, piece in enumerate(plain + added)}
        self.markers = markers
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
        vocabulary = {
            piece.decode("latin-1").translate(spellings): i for i, piece in enumerate(plain)
        }
        spec = {
            "added_tokens": [
                {"id": self.ids[m.encode()], "content": m, "special": special, **flags}
                for m in markers
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        }
        folder.mkdir(exist_ok=True)
        (folder / "tokenizer.json").write_text(json.dumps(spec))
        (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
        if config:
            (folder / "config.json").write_text(json.dumps(config))
        self.driver = Driver(build, folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.close()

    def tokens(self, text):
        """Markers as their own tokens, and all else byte by byte. A list is taken as pieces."""
        if isinstance(text, list):
            return [piece if isinstance(piece, int) else self.ids[piece] for piece in text]
        parts = re.split("(" + "|".join(map(re.escape, self.markers or ["\0\0"])) + ")", text)
        return [
            token
            for part in parts
            for token in ([self.ids[part.encode()]] if part in self.markers else part.encode())
        ]

    def ask(self, *replies, prompt="Hi", **settings):
        """A result for each reply, or the error."""
        runs = [self.tokens(reply) for reply in replies]
        return self.driver.ask(runs, prompt=self.tokens(prompt), **settings)

    def result(self, reply, **settings):
        return self.ask(reply, **settings)[0]

    def read(self, reply, **settings):
        return as_reply(self.result(reply, **settings))

    def refuses_last(self, reply, **settings):
        """Whether every token but the last is allowed."""
        return self.result(reply, **settings)["taken"] == len(self.tokens(reply)) - 1


class Driver:
    def __init__(self, build, folder):
        command = [build / "tests" / "reply_probe", folder]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, runs, **request):
        for key in ("tools", "schema"):
            if not isinstance(request.get(key), str | None):
                request[key] = json.dumps(request[key])
        self.process.stdin.write(json.dumps({"runs": runs, **request}).encode() + b"\n")
        self.process.stdin.flush()
        # Strict decoding shows that no piece splits a character.
        results = json.loads(self.process.stdout.readline().decode())
        for result, run in zip(results if isinstance(results, list) else [], runs, strict=False):
            result["whole"] = result["taken"] == len(run)
        return results

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0
