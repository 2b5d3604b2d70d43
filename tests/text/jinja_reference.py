"""jinja2 as transformers configures it, and the program behind the same interface."""

import functools
import json
from datetime import datetime
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.sandbox
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CONTROL_TOKENS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
GREETING = [{"role": "user", "content": "Hi"}]


class GenerationTag(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_write"), [], [], body).set_lineno(line)

    def _write(self, caller):
        return caller()


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def raise_exception(message):
    raise jinja2.TemplateError(message)


@functools.cache
def compile_template(source):
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(source)


def as_template_sees(message):
    """transformers drops null members, and gives reasoning both of its usual names."""
    message = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def reference_text(source, request, special_tokens=SPECIAL_TOKENS):
    """What apply_chat_template gives, or None where it raises."""
    variables = {
        **special_tokens,
        "messages": [as_template_sees(message) for message in request["messages"]],
        "tools": request.get("tools"),
        "documents": request.get("documents"),
        "add_generation_prompt": request.get("add_generation_prompt", True),
        **request.get("chat_template_kwargs", {}),
    }
    try:
        return compile_template(source).render(variables)
    except Exception:
        return None


def byte_tokenizer():
    """One token for each byte, and the control tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    return tokenizer


class ChatModel:
    """A model folder with no weights and no template, driven through `weir tokenize`."""

    def __init__(self, weir, folder: Path):
        self.weir, self.folder = weir, folder
        self.tokenizer = byte_tokenizer()
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))

    def run(self, source, request, *options, status=0):
        """`source` may be None for the folder's own template, and either may be bytes."""
        if source is not None:
            template = self.folder / "given.jinja"
            template.write_bytes(source if isinstance(source, bytes) else source.encode())
            options += ("--template", template)
        messages = self.folder / "request.json"
        messages.write_bytes(
            request if isinstance(request, bytes) else json.dumps(request).encode()
        )
        return self.weir(
            "tokenize", self.folder, "--messages", messages, *options, status=status, timeout=120
        )

    def render(self, source, request):
        return self.run(source, request, "--render").stdout

    def refusal(self, source, request=None):
        request = {"messages": GREETING} if request is None else request
        done = self.run(source, request, "--render", status=1)
        assert done.stdout == ""
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr
        return done.stderr

    def assert_as_jinja2(self, source, request):
        """Returns the text, or None if both refuse."""
        expected = reference_text(source, request)
        if expected is None:
            self.refusal(source, request)
        else:
            assert self.render(source, request) == expected
        return expected
