"""The language, feature by feature. Every expectation comes from jinja2."""

import random
import struct

import pytest
from text.jinja_reference import GREETING, ChatModel, reference_text

VARIABLES = {
    "s": "  Héllo, wörld 👋\u3000",
    "odd": 'it\'s "q" \\ \n\r\t\b\f\x00\x1f\x7f\x85\xa0\xad\u2028\ue000 <&> é 😀',
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": [1.5, None, True], "items": "key", "update": "hidden", "c": {}},
    "people": [
        {"name": "bo", "age": 30, "at": {"city": "Oslo"}},
        {"name": "Al", "age": 25, "at": {"city": "Rome"}, "admin": True},
        {"name": "Cy", "age": 30, "at": {"city": "Bern"}},
    ],
    "tree": [{"n": 1, "kids": [{"n": 2, "kids": [{"n": 3}]}, {"n": 4}]}, {"n": 5}],
    "huge": 2**64 - 1,
    "special": [float("inf"), float("-inf"), float("nan")],
}
REQUEST = {"messages": GREETING, "chat_template_kwargs": VARIABLES}

# Expressions, separated by " ; " or a line break.
EXPRESSIONS = {
    "literals": r"""
        1_000 ; 0x1F ; 0b11 ; 0o17 ; 00 ; 1.5 ; 1e3 ; 1_0.2_5E-2 ; true ; False ; none ; None
        'a' "b" 'c' ; '\n\t\\\'\"\x41\u00e9\U0001F600\101\0\q' ; '}}' ; "{% x %}"
        [] ; [1,] ; () ; (1,) ; (1) ; (1, 'a') ; {} ; {'a': {'b': 1}}
        {1: 2, 1.0: 3, (1, 2): none,}
    """,
    "arithmetic": """
        1 + 2 * 3 ; 7 / 2 ; 4 / 2 ; 7 // 2 ; -7 // 2 ; 7 // -2 ; -7 % 3 ; 7 % -3 ; 5 // -1 ; 5 % -1
        7.5 // 2 ; -7.5 // 2 ; -7.5 % 2 ; 6.0 % -2 ; 0.5 // 2 ; 2 ** 10 ; 2 ** -1 ; 2 ** 3 ** 2
        2 ** 62 ; 2.0 ** 0.5 ; -xs[0] ; +true ; - - 1 ; -0.0 ; true + true ; 0.1 + 0.2 ; 1 - 2 - 3
        'ab' * 3 ; 2 * [1] ; (1,) * 2 ; 'a' * -1 ; [1] + [2] ; (1,) + (2,) ; -1|abs ; -1.5|abs
        1 ~ none ~ [1] ~ nothing ~ 2.0 ; 'a' ~ 2 * 3 ; 'a' + 'b' ~ 1
    """,
    "comparison": """
        1 == 1.0 ; 1 == true ; '1' == 1 ; [1] == (1,) ; 1 < 2 < 3 ; 3 > 2 > 2 ; 'a' < 'é' ; 2 >= 2
        'a' <= 'ab' ; [1, 2] < [1, 3] ; [1] < [1, 0] ; {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
        nothing == nothing ; nothing == none ; none != none ; huge > 2 ** 62 ; special[2] < 1
        'll' in s ; '' in '' ; 1 in xs ; 'b' in d ; 1 in d ; 4 not in xs ; 1 in nothing
        nothing in d ; 2 in range(3) ; not 1 in xs ; 'b' in d.keys() ; 0 or '' or 'x' ; 1 and []
        nothing and nothing.x ; not none ; 1 if xs else 2 ; 1 if [] ; 1 if 0 else 2 if 0 else 3
    """,
    "access": """
        xs[0] ; xs[-1] ; xs[3] ; xs[-4] ; xs.1 ; [[1, 2]].0.1 ; xs['a'] ; xs[true] ; xs[1.0]
        d.b ; d['A'][1] ; d.nope ; d['items'] ; d.update ; d['update'] ; d[[]] ; none.x ; none[0]
        d.c['items'] is defined ; s.nope ; s[3] ; s[-2] ; s[99] ; s[-99] ; ''[0] ; d|attr('b')
        s[2:5] ; s[:-2] ; s[-3:] ; s[::-1] ; s[1::2] ; s[9:2:-3] ; s[5:2] ; s[-99:99] ; s[none:3]
        xs[1:] ; xs[::-1] ; xs[:0:-1] ; xs[5:] ; xs[::99] ; (1, 2, 3)[:2] ; range(9)[-2]
    """,
    "printing": """
        odd ; [odd] ; ["it's"] ; ['"'] ; d ; people ; huge ; special ; nothing ; [nothing]
        d.items() ; d.keys() ; d.values() ; range(3) ; range(5, 0, -2) ; namespace(a=1)
        1e15 ; 1e16 ; 1e-4 ; 1e-5 ; 123456789.125 ; 1.5e300 ; 5e-324 ; 1e22 ; 100.0 ; ['<'|safe]
    """,
    "tojson": """
        odd|tojson ; odd|tojson(ensure_ascii=true) ; d|tojson ; d|tojson(indent=2) ; huge|tojson
        d|tojson(indent=0) ; d|tojson(indent='\\t') ; d|tojson(separators=(',', ':'))
        special|tojson
        d|tojson(sort_keys=true) ; (1, [], {})|tojson(indent=1) ; xs|tojson(2) ; none|tojson
        {1: 1, 2.5: 2, none: 3, false: 4}|tojson
    """,
    "markup": """
        odd|e ; odd|e|e ; odd|e|forceescape ; '<' + '>'|safe ; '<'|safe + '>' ; '<' ~ '>'|safe
        '<'|safe|string|trim|upper + '"' ; ('<a'|safe)[:1] + '&' ; 1|safe is escaped ; none|escape
    """,
    "string methods": """
        s.strip() ; s.lstrip() ; s.rstrip() ; s.strip(' H\u3000👋') ; 'xxaxx'.lstrip('x')
        'a'.strip('') ; s.split() ; s.split(',') ; s.split(none, 1) ; s.rsplit(none, 1) ; ''.split()
        'a,b,,c,'.split(',') ; 'a,b,c'.split(',', 1) ; 'a,b,c'.rsplit(',', maxsplit=1)
        ''.split(',') ; 'aaa'.rsplit('aa') ; odd.splitlines() ; 'a\\r\\nb\\n'.splitlines(true)
        s.partition('l') ; s.rpartition('l') ; s.partition('z') ; s.rpartition('z')
        '-'.join(d) ; '-'.join('é👋') ; s.startswith('  H') ; s.startswith(('x', ' '))
        s.startswith('é', 3) ; s.endswith('d') ; s.endswith('') ; 'ab'.removeprefix('a')
        'ab'.removesuffix('b') ; 'ab'.removesuffix('a') ; s.find('l') ; s.rfind('l') ; s.find('z')
        s.find('l', 6) ; s.index('👋') ; s.rindex('l', 0, 7) ; s.count('l') ; s.count('')
        s.replace('l', 'LL') ; s.replace('l', '', 2) ; 'éa'.replace('', '-') ; ''.replace('', 'x')
        'abc'.replace('', '-', 2) ; s.upper() ; 'ÉİΟΔΟΣ Σ'.lower() ; 'straße'.upper()
        "it's a-b c_d 1x".title() ; 'éCOLE X'.capitalize() ; 'a1'.islower() ; '1'.isupper()
        ' \\n'.isspace() ; ''.isspace() ; 'é'.isalpha() ; 'a1'.isalnum() ; '12'.isdigit()
        '1.5'.isnumeric() ; 'é'.isascii() ; 'é'.ljust(3, '.') ; 'é'.rjust(3) ; 'ab'.center(5, '*')
        'a'.center(4) ; '-7'.zfill(4)
    """,
    "formatting": """
        '%s and %r' % ('é', 'é') ; '%d%%' % 3.9 ; '%5s|%-5s|%.2s' % ('é', 'é', 'éab') ; '%s' % xs
        '%05d %+d %x %X %o %.3d' % (-42, 1, 255, 255, 8, 5)
        '%.2f %8.1e %g' % (2.675, 1234.5, 1e-7)
        '%(b)s' % d ; '%s-%s'|format(1, none) ; '%(a)s'|format(a=2) ; '{} {}'.format(1, xs)
        '{1}{0}{k}'.format('a', 'b', k=3) ; '{{}} {!r}'.format('a') ; '{0.b} {0[A][0]}'.format(d)
        '{:>4}|{:é^6}|{:<3}|{:3}|{:.1}'.format('a', 'b', 1, 2, 'xy')
        '{:03d} {:+.1f} {:x} {:6}'.format(7, 2.25, 255, 1.5)
    """,
    "containers": """
        d.get('b') ; d.get('z') ; d.get('z', 0) ; d.items()|list ; d.values()|length ; d.copy()
        xs.index(2) ; xs.count(1) ; dict(a=1) ; dict([('a', 1)], b=2) ; dict(d, b=0)
        dict(**{'k': 1}) ; range(*[1, 7, 2])|list ; range(0)|list ; range(3, -1, -1)|list
        strftime_now('%Y') ; strftime_now('%b %%')
    """,
    "value filters": """
        nothing|default('x') ; none|default('x') ; ''|d('x', true) ; nothing|default ; s|trim
        'xax'|trim('x') ; none|trim ; 1|string ~ 2 ; s|upper ; s|lower ; 'aB c'|capitalize
        "it's a-b (c d_e"|title ; s|replace('l', 1) ; s|replace('l', '', 1) ; 'a'|center(4)
        'a\\n\\nb\\n'|indent ; 'a\\n\\nb'|indent(2, true, true) ; 'a\\nb'|indent('> ', first=true)
        ('ab ' * 9)|truncate(10) ; ('é' * 20)|truncate(9, true, '~', 0) ; s|truncate ; s|wordcount
        '42'|int ; ' -4_2 '|int ; '4.9'|int ; 'x'|int ; 'x'|int(7) ; '0x1A'|int(base=16) ; none|int
        '0x1A'|int ; '0b11'|int(base=2) ; -2.9|int ; true|int ; '1e3'|float ; 'x'|float ; 3|float
        xs|float(1) ; 2.5|round ; 2.675|round(2) ; 25|round(-1) ; 3|round ; 2.1|round(0, 'ceil')
        2.99|round(1, 'floor')
    """,
    "sequence filters": """
        s|length ; d|count ; nothing|length ; s|list ; d|list ; nothing|list ; xs|first ; []|first
        s|last ; d|last ; s|reverse ; xs|reverse|list ; d|items|list ; nothing|items|list ; xs|join
        xs|join(', ') ; people|join('/', attribute='at.city') ; xs|sum ; people|sum('age', 1)
        [[1], [2]]|sum(start=[]) ; xs|min ; people|max(attribute='age') ; ['a', 'B']|max ; []|min
        ['a', 'B']|max(true) ; ['a', 'A', 'b']|unique|list ; people|unique(attribute='age')|list
        xs|sort ; xs|sort(true) ; people|sort(attribute='name')
        people|sort(attribute='age,at.city')
        people|sort(reverse=true, attribute='age') ; d|dictsort ; d|dictsort(true, reverse=true)
        {'a': 2, 'b': 1}|dictsort(by='value') ; range(5)|batch(2)|list ; xs|batch(2, 0)|list
        people|map(attribute='name')|list ; people|map(attribute='admin', default=0)|list
        xs|map('string')|map('replace', '1', 'x')|list ; [[1]]|map(attribute='0')|list
        xs|select('odd')|list ; [0, 1, '']|select|list ; xs|reject('>', 1)|list ; none|select|list
        people|selectattr('admin')|list ; people|rejectattr('age', 'equalto', 30)|list
        people|selectattr('name', 'in', ['bo'])|first ; 'true' if []|select else 'false'
    """,
    "tests": """
        nothing is defined ; d.z is undefined ; none is not none ; 1 is true ; false is false
        3 is odd ; 3 is even ; 6 is divisibleby 3 ; 6 is divisibleby(4) ; 1 is in xs ; 1 is eq 1
        1 is lt 2 and 2 is ge 2 ; 'a' is lower ; 'a' is upper ; none is sameas none
        0 is sameas false
        xs is sameas xs ; 'trim' is filter ; 'nope' is test ; not 1 is string ; 1 + 2 is odd
    """,
}

TEMPLATES = [
    "",
    "a\n",
    "a\n\n",
    "a\r\n{% if true %}\r\n b\r{% endif %}\r\n{{ 'c\r\nd' }}\r\n",
    "  {% if true %}\n  a\n\t {% endif %}\n  {{ 1 }}\n x {% if true %} \n{% endif %}",
    "a \n {%- if true -%} \n b \u3000{{- 1 -}} \n c {%+ endif +%}\n d\n  {%+ set x = 1 %}\ne",
    "{% if true %}  {% endif %}|{{ 1 }}  {% if true %}\n  {% endif %}\n\n{{+ 2 }}",
    "a\n  {# one #}\nb {#- {{ two }} -#} c\n {#+ three +#}\nd{##}{#-#} e { } %} #} {",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': 1}} }}{{ {'a': {'b': 1}}}}{{ 1, 2 }}{{ 'a\\\nb' }}{% set é = 1 %}{{ é }}",
    "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1: %}b{% elif n == 2 %}{% else %}"
    "{% if n %}c{% endif %}d{% endif %}{% endfor %}",
    "{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle(1, 2),"
    " loop['index'], loop.nope] }}{% endfor %}",
    "{% for x in [1, 1, 2, 2, 1] %}{{ loop.changed(x) }}{% endfor %}",
    "{% for x in range(9) if x is odd %}{{ x }}{{ loop.index }}{{ loop.last }}{{ loop.length }}"
    "{{ loop.nextitem }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in xs if not ns.done %}{{ x }}"
    "{% set ns.done = x == 1 %}{% endfor %}",
    "{% for x in nothing %}a{% else %}b{% endfor %}"
    "{% for x in xs if x > 9 %}a{% else %}c{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}a{% endfor %}"
    "{% for x in xs %}{% for y in [] %}{% else %}{% continue %}{% endfor %}b{% endfor %}",
    "{% for a in xs %}{% for b in xs %}{% if b == 1 %}{% continue %}{% elif a == 1 %}{% break %}"
    "{% endif %}{{ a }}{{ b }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}{% for c in s %}{{ c }}.{% endfor %}"
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% for t in tree recursive %}({{ t.n }}@{{ loop.depth0 }}{{ loop(t.kids) }}){% endfor %}",
    "{% set x = 0 %}{% for i in xs %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% for i in xs %}{% if loop.first %}{% set y = 1 %}{% endif %}[{{ y }}]{% endfor %}",
    "{% if true %}{% set s = s|trim %}{% endif %}{{ s }}{% set a, b = 1, 2 %}{{ b }}",
    "{% set ns = namespace({'a': ''}, l=[]) %}{% for i in xs %}{% set ns.a = i ~ ns.a ~ i %}"
    "{% set ns.l, ns.z = ns.l + [i], i %}{% endfor %}{{ ns.a }}{{ ns.l }}{{ ns['z'] }}{{ ns.q }}",
    "{% set a = s ~ 'a' ~ 'b' %}{% set b = a ~ 'c' %}{% set c = a ~ 'd' %}{% set e = a[:3] ~ 'e' %}"
    "{% set f = 'f' ~ ('g' ~ a) %}{{ [a, b, c, e, f, 'h' ~ f, 'i' ~ f] }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{{ [a + [4], b, a, b[:1] + [5], b] }}",
    "{% set x %} a{{ 1 }}{% set y = 2 %} {% endset %}[{{ x }}{{ y }}]"
    "{% set z | trim | upper %} b {% endset %}{{ z }}",
    "{% filter upper | replace('A', 'x') %}a{{ 'b' }}{% endfilter %}",
    "{% with a = 1, s = 2, c = s %}{{ a }}{{ s }}{{ c }}{% set q = 1 %}{% endwith %}{{ a }}{{ q }}",
    "a\n{% generation %}\n{{ s }}{% set q = 1 %}{% endgeneration %}{{ q }}",
    "{% macro m(a, b=2, c=a) %}{{ a }}{{ b }}{{ c }};{% endmacro %}"
    "{{ m(1) }}{{ m(1, c=3) }}{{ m(b=5, a=4) }}{{ m() }}{{ m(*xs) }}{{ m(1)|length }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}{{ m(a=1) }}",
    "{% macro f(n) %}{{ n }}{{ g(n - 1) if n }}{% endmacro %}"
    "{% macro g(n) %}{{ f(n) }}{{ n }}{% endmacro %}{{ f(40) }}",
    "{% macro m() %}{{ late }}{{ i }}{% set late = 2 %}{{ late }}{% endmacro %}{% set late = 1 %}"
    "{% for i in xs %}{{ m() }}{% endfor %}{{ late }}",
    "{% set ns = namespace(n='') %}{% macro add(x) %}{% set ns.n = ns.n ~ x %}{% endmacro %}"
    "{% for i in xs %}{{ add([i]) }}{% if add(s) %}{% endif %}{% endfor %}{{ ns.n }}",
    "{% macro box(t) %}<{{ t }}{{ caller(1) }}>{% endmacro %}"
    "{% for i in xs %}{% call(n) box('b') %}{{ n + i }}{% endcall %}{% endfor %}",
    "{% set g = xs|select %}{{ g|first }}{{ 1 in g }}{{ g|list }}{{ g|list }}",
    "{% set c = cycler('a', 'b') %}{% set j = joiner('+') %}"
    "{% for i in xs %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}",
    "{% for v in [nothing, none, true, 1, huge, 1.5, s, xs, (1,), d, range(1), d.items(),"
    " xs|select, namespace(), range] %}"
    "{{ v is boolean, v is integer, v is float, v is number, v is string,"
    " v is mapping, v is sequence, v is iterable, v is callable, not v }}\n{% endfor %}",
    "{% if false %}{{ 1|nope }}{{ 1 is nope }}{% endif %}{{ 1|nope if false }}",
    "{{ tools }}{{ documents }}{{ add_generation_prompt }}{{ bos_token }}{{ pad_token }}",
]

FAILING_EXPRESSIONS = r"""
    nothing.x ; nothing[0] ; nothing + 1 ; nothing() ; nothing|int ; nothing|tojson ; nothing < 1
    nothing[1:] ; 'a' + 1 ; 'a' + none ; xs + (1,) ; 1 / 0 ; 1 // 0 ; 1.0 % 0 ; 0 ** -1 ; -'a'
    1 < 'a' ; 1 in 'a' ; 1 in 2 ; [] in d ; {[]: 1} ; xs[::0] ; d[1:] ; xs['a':] ; xs() ; 1|length
    xs.append(1) ; xs.pop() ; d.update({}) ; s.nope() ; s.split('') ; s.index('z') ; s.strip(1)
    ','.join(xs) ; s.startswith(['a']) ; xs.index(9) ; xs|select|length ; xs|select|last ; none|list
    xs|select|tojson ; d.keys()|tojson ; xs|items|list ; xs|dictsort ; [1, 'a']|sort ; s|trim(1, 2)
    s|replace('a') ; s|tojson(nope=1) ; xs|map('nope')|list ; 1|indent ; range(1, 2, 0) ; range('a')
    range(100001) ; '%d' % 'a' ; '%s %s' % (1,) ; 'a' % 1 ; '{} {}'.format(1) ; '{'.format()
    raise_exception('no') ; 1|nope ; 1 is nope ; 1 + ; (1 ; [1 2] ; 'a ; '\x4' ; 01 ; a ? b ; 1 2
    f(a=1, 2) ; dict(a=1, **{'a': 2}) ; 1 is odd is even ; s.__class__.x
"""
FAILING_TEMPLATES = [
    "{{ }}",
    "{{ 1",
    "{# a",
    "{% raw %}a",
    "{% if true %}",
    "{% if true %}{% endfor %}",
    "{% if 1 if 2 else 3 %}{% endif %}",
    "{% else %}",
    "{% break %}",
    "{% for x in xs %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for x in xs %}{{ loop(xs) }}{% endfor %}",
    "{% for x in [] %}{{ x|nope }}{% endfor %}",
    "{% set a, b = xs %}",
    "{% set d.x = 1 %}",
    "{% set true = 1 %}",
    "{% do xs.append(1) %}",
    "{% include 'other' %}",
    "{% macro m(a=1, b) %}{% endmacro %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
    "{{ m() }}{% macro m() %}{% endmacro %}",
]


def printed(expressions):
    lines = expressions.strip().split("\n")
    return ["{{ " + item.strip() + " }}" for line in lines for item in line.split(" ; ")]


@pytest.fixture(scope="module")
def model(weir, tmp_path_factory):
    return ChatModel(weir, tmp_path_factory.mktemp("model"))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("topic", EXPRESSIONS)
def test_expressions(model, topic):
    source = "\n".join(
        f"{{% raw %}}{tag}{{% endraw %}} gives {tag}" for tag in printed(EXPRESSIONS[topic])
    )
    assert model.assert_as_jinja2(source, REQUEST) is not None


@pytest.mark.parametrize("source", TEMPLATES, ids=range(len(TEMPLATES)))
def test_statements(model, source):
    assert model.assert_as_jinja2(source, REQUEST) is not None


@pytest.mark.parametrize("source", printed(FAILING_EXPRESSIONS) + FAILING_TEMPLATES)
def test_fails_where_jinja2_raises(model, source):
    assert reference_text(source, REQUEST) is None
    assert "line 1" in model.refusal(source, REQUEST)


def test_floats_print_as_in_python(model):
    generator = random.Random(1)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(2000)]
    floats += [round(generator.uniform(-1e4, 1e4), digits % 9) for digits in range(500)]
    floats += [2.0**power for power in range(-1074, 1024)]
    request = {"messages": GREETING, "chat_template_kwargs": {"floats": floats}}
    assert model.assert_as_jinja2("{{ floats|join('\n') }}", request)


def test_white_space_control_in_every_combination(model):
    generator = random.Random(2)
    gaps = ["", " ", "\n", " \n", "\n ", "\n\n", "\t", "a", " a ", "\r\n", "\u00a0"]
    signs = ["", "", "-", "+"]

    def tag():
        left, right = generator.choice(signs), generator.choice(signs)
        return generator.choice(
            [
                f"{{%{left} set x = 1 {right}%}}",
                f"{{#{left} note {right}#}}",
                f"{{{{{left} 1 {right.strip('+')}}}}}",
                f"{{%{left} raw {right.strip('+')}%}}{generator.choice(gaps)}"
                f"{{%{generator.choice(signs)} endraw {right}%}}",
            ]
        )

    source = "".join(generator.choice(gaps) + tag() for _ in range(2000))
    assert model.assert_as_jinja2(source, REQUEST)
