"""Seeded texts that reach the corners of normalizers, split patterns and added tokens."""

import functools
import random

WORDS = (
    "the of and to in is that it was for river water over under HTTPServer camelCase snake_case "
    "Hello WORLD naïve Straße ſo İstanbul ǅungla Ångström привет Мир γειά σου שלום مرحبا नमस्ते "
    "สวัสดีครับ తెలుగు 你好 世界 漢字かなカナ 々〆 、。 안녕하세요 한 ﬁne Ｆｕｌｌ ㍿ ²³½ Ⅷ ٣٤٥ "
    "😀 👩‍👩‍👧 🇳🇴 ❤️ 🩷 ▁ ▁▁ Ġ <0x41>"
)
CODE = [
    "for (int i = 0; i < n; i++) {\n\tx[i] += 1;\n}\n",
    'def f(x):\r\n    return {"a": [1, 2.5e-3]}\r\n',
    "https://example.org/a/b?c=d&e=%20",
    "$1,234,567.89 `a|b` ~^ ...\n/",
    "<div class='x'></div>",
]
CONTRACTIONS = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'LL", "'Re", "'ſ", "’s", "''"]
SPACES = "      \n\n\t\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2000\u2003\u200b\u2028\u202f\u3000\ufeff"
BLOCKS = [
    (0x00, 0x7F),
    (0x20, 0x7E),
    (0x80, 0x24F),
    (0x300, 0x36F),  # combining marks
    (0x370, 0x6FF),
    (0x900, 0xEFF),
    (0x1100, 0x11FF),  # Hangul letters, which compose
    (0x1E00, 0x2BFF),
    (0x3000, 0x33FF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7FF),
    (0xF900, 0xFFFF),
    (0x1F300, 0x1FAFF),
    (0x20000, 0x323FF),
]
SPECIAL = ["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|end_of_text|>"]
MARKUP = ["<think>", "</think>", "<tool_call>"]


def _fragment(rng):
    kind = rng.random()
    if kind < 0.35:
        return rng.choice(["", " "]) + rng.choice(WORDS.split())
    if kind < 0.5:
        return "".join(rng.choice(SPACES) * rng.choice([1, 1, 2, 5]) for _ in range(2))
    if kind < 0.58:
        return rng.choice(["", " "]) + str(rng.randrange(10 ** rng.randint(1, 9)))
    if kind < 0.65:
        return rng.choice(CONTRACTIONS)
    if kind < 0.7:
        return rng.choice(CODE)[rng.randrange(8) :]
    if kind < 0.78:
        token = rng.choice(SPECIAL + MARKUP)
        return token if rng.random() < 0.8 else token[:-1]
    first, last = rng.choice(BLOCKS)
    return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 4)))


@functools.cache
def varied(count, seed=1):
    """`count` texts of up to nine fragments, the empty text among them."""
    rng = random.Random(seed)
    return ["".join(_fragment(rng) for _ in range(rng.randrange(10))) for _ in range(count)]
