"""No template hangs or crashes, long conversations fit, and a refusal names its cause."""

import json
import subprocess

import pytest
from text.conversations import assistant, developer, parts, system, user
from text.jinja_reference import GREETING, ChatModel

NESTED_LIST = (
    "{% set ns = namespace(a=[], b=[]) %}{% for i in range(50000) %}"
    "{% set ns.a, ns.b = [ns.a], [ns.b] %}{% endfor %}"
)
REFUSALS = {
    "source size": ("a" * (2**20 + 1), "1.0 MiB"),
    "brackets": ("{{ " + "(" * 10**5, "nests deeper than the limit of 100"),
    "signs": ("{{ " + "-" * 10**5 + " 1 }}", "nests deeper"),
    "negations": ("{{ " + "not " * 10**5 + "1 }}", "nests deeper"),
    "blocks": ("{% if 1 %}" * 10**4, "nests deeper"),
    "targets": ("{% set " + "(" * 10**5, "nests deeper"),
    "chain": ("{{ 1" + " + 1" * 10**5 + " }}", "deeper than the limit of 1000"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper"),
    "recursive default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "deeper"),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "deeper"),
    "printed cycle": ("{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}", "deeper"),
    "deep JSON": (NESTED_LIST + "{{ ns.a|tojson }}", "deeper"),
    "deep equality": (NESTED_LIST + "{{ ns.a == ns.b }}", "deeper"),
    "range": ("{{ range(-(2 ** 62), 2 ** 62) }}", "100000 items"),
    "steps": (
        "{% set text = 'a' * 10 ** 6 %}{% for i in range(99999) %}{{ 'b' in text }}{% endfor %}",
        "limit of 100000000 steps",
    ),
    "remainders": (
        "{% set text = 'a' * 10 ** 6 %}{% for i in range(780) %}{{ 'b' in text }}{% endfor %}"
        "{% for i in range(2000) %}{{ 1e308 % 1e-300 > 0 }}{% endfor %}",
        "limit of 100000000 steps",
    ),
    "repetition": ("{{ 'ab' * 2 ** 62 }}", "64.0 MiB"),
    "padding": ("{{ '%99999999999999999999s' % 1 }}", "64.0 MiB"),
    "output": (
        "{% set text = 'a' * 10 ** 6 %}{% for i in range(99) %}{{ text }}{% endfor %}",
        "64.0 MiB",
    ),
    "memory": (
        "{% set ns = namespace(a='a' * 10 ** 6 ~ 'b') %}"
        "{% for i in range(999) %}{% set ns.b = ns.a ~ i %}{% endfor %}",
        "512.0 MiB",
    ),
    "integer": ("{{ 2 ** 64 }}", "64 bits"),
    "not UTF-8": (b"ab\xff", "not UTF-8 at byte 2"),
    "surrogate": (r"{{ '\ud800' }}", "U+D800"),
    "tag": ("\n\n{% extends 'base' %}", "line 3: the tag 'extends'"),
    "include": ("{% include 'tokenizer.json' %}", "the tag 'include'"),
    "import": ("{% import 'given.jinja' as other %}", "the tag 'import'"),
    "from": ("{% from 'given.jinja' import other %}", "the tag 'from'"),
    "Python's insides": ("{{ cycler.__init__.__globals__ }}", "'__init__' is undefined"),
    "filter": ("a\r\n{{ 'a'|urlize }}", "line 2: the filter 'urlize'"),
    "test": ("{% if true %}\n{{ 1 is prime }}{% endif %}", "line 2: the test 'prime'"),
    "method": ("{# \n #}{{ 'a'.swapcase() }}", "line 2: the method 'swapcase'"),
    "function": ("\n{{ lipsum() }}", "line 2: 'lipsum' is undefined"),
    "private name": ("{{ namespace(_a=1) }}", "cannot start with '_'"),
    "exception": (
        "\n{{ raise_exception('Roles must alternate') }}",
        "line 2: Roles must alternate",
    ),
}


@pytest.fixture(scope="module")
def model(weir, tmp_path_factory):
    return ChatModel(weir, tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal_names_its_cause(model, case):
    source, cause = REFUSALS[case]
    assert cause in model.refusal(source)


def test_the_renderings_of_one_request_share_a_limit(model):
    source = (
        "{% set text = 'a' * 10 ** 6 %}{% for i in range(700) %}{{ 'b' in text }}{% endfor %}"
        "{{ raise_exception('No') }}"
    )
    messages = [system("a"), developer(parts("b")), user("c"), system("d"), assistant(None)]
    assert "limit of 400000000 steps" in model.refusal(source, {"messages": messages})


# Each recurses through other functions.
@pytest.mark.parametrize(
    "source",
    [
        *(REFUSALS[case][0] for case in REFUSALS if "deeper" in REFUSALS[case][1]),
        "{% macro m() %}{% for x in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% call m() %}{% endcall %}{{ caller }}{% endmacro %}{{ m() }}",
        NESTED_LIST + "{{ ns.a|map(*['map'] * 2000) }}",
        "{{ 1" + "|d(1)" * 2000 + " }}",
    ],
    ids=lambda source: source[-20:],
)
def test_recursion_fits_a_small_stack(build, model, source):
    if "WEIR_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
        pytest.skip("the sanitizers enlarge every frame")
    template = model.folder / "deep.jinja"
    template.write_text(source)
    command = ["prlimit", f"--stack={2**20}", build / "weir", "tokenize", model.folder]
    done = subprocess.run(
        [*command, "--template", template, "--messages", "-"],
        input=json.dumps({"messages": GREETING}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "deeper than the limit" in done.stderr


# Copying the text or the list at every turn would go well past the limit on memory.
@pytest.mark.parametrize(
    "turn",
    [
        "{% set ns.out = ns.out ~ m.role[0] ~ m.content %}",
        "{% set ns.out = m.content + '|' + ns.out %}",
        "{% set ns.out = '(' + ns.out + m.content|trim + ')' %}",
        "{% for i in range(15) %}{% set ns.all = ns.all + [i] %}{% endfor %}",
    ],
)
def test_long_conversation_takes_linear_space(model, turn):
    messages = [(assistant if i % 2 else user)(f"é{i} " * 300) for i in range(1000)]
    source = (
        "{% set ns = namespace(out='', all=[]) %}{% for m in messages %}"
        + turn
        + "{% endfor %}{{ ns.out }}{{ ns.all|length }}"
    )
    assert model.assert_as_jinja2(source, {"messages": messages})


def test_a_loop_frees_what_each_turn_made(model):
    source = "{% for i in range(400) %}{% set t = messages[0].content ~ i %}{{ t[-1] }}{% endfor %}"
    assert model.assert_as_jinja2(source, {"messages": [user("a" * 2**20)]})
