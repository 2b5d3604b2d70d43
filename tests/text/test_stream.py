"""Streamed text, against Python's own UTF-8 decoder and string search."""

import random
import subprocess


def stream(build, cases, stops=()):
    """Gives, for each list of pieces, the pieces that came out."""
    lines = "".join(" ".join(piece.hex() for piece in case) + "\n" for case in cases)
    done = subprocess.run(
        [build / "tests" / "stream_pieces", *stops],
        input=lines,
        capture_output=True,
        text=True,
        check=True,
    )
    # Strict decoding of each piece shows that none splits a character.
    return [[bytes.fromhex(p).decode() for p in line.split()] for line in done.stdout.splitlines()]


def cut(data, rng):
    points = sorted({0, len(data), *rng.choices(range(len(data)), k=len(data) // 2)})
    return [data[a:b] for a, b in zip(points, points[1:], strict=False)]


def test_any_bytes_come_out_as_python_decodes_them(build):
    rng = random.Random(1)
    parts = [c.encode() for c in "aé€😀\0"]
    parts += [bytes([b]) for b in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff"]
    texts = [b"".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(3000)]
    results = stream(build, [cut(text, rng) for text in texts])
    assert ["".join(pieces) for pieces in results] == [t.decode(errors="replace") for t in texts]


def test_no_part_of_a_stop_string_leaks(build):
    rng = random.Random(2)
    stops = ["aab", "€b", "\n"]
    texts = ["".join(rng.choices("ab€\n", [9, 4, 4, 1], k=rng.randint(1, 14))) for _ in range(3000)]
    results = stream(build, [cut(text.encode(), rng) for text in texts], stops)
    for text, pieces in zip(texts, results, strict=True):
        end = min((text.index(stop) for stop in stops if stop in text), default=len(text))
        assert "".join(pieces) == text[:end]


def test_text_is_held_only_while_it_could_start_a_stop(build):
    cases = [[b"x<", b"/", b"b", b"y"], [b"?\n", b"more"]]
    assert stream(build, cases, ["</s>", "\n"]) == [["x", "</b", "y"], ["?"]]
