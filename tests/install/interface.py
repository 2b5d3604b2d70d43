"""Describes the public interface of a build, as lines that can be pinned."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# A name that follows a type, and ends a parameter.
PARAMETER_NAME = re.compile(r"(?<=[\w*])(?<!\(\*)(?: |(?<=\*))\w+(?=[,)])")


def output_of(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_header():
    """weir.h on one line, without comments, directives or extern "C"."""
    text = (ROOT / "include" / "weir.h").read_text().replace("\\\n", "")
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    return " ".join(re.sub(r"#.*", "", text).split()).replace("( ", "(")


def functions():
    """The prototypes and the types of callbacks, without the names of their parameters."""
    found = re.findall(r"WEIR_API ([^;]+);|(typedef [\w *]+\(\*[^;]+);", read_header())
    return [PARAMETER_NAME.sub("", "".join(groups)) for groups in found]


def members(body, prefix=""):
    """Yields each member's path and declared type. A nested struct is an array of one or more."""
    pattern = r"struct \{(.*?)\} (\w+)(\[\d+\]);|([^;]+);"
    for inner, name, length, plain in re.findall(rf" *(?:{pattern})", body):
        if inner:
            yield prefix + name, f"struct{length}"
            yield from members(inner, f"{prefix}{name}[0].")
        elif callback := re.search(r"\(\*(\w+)\)", plain):
            yield prefix + callback[1], PARAMETER_NAME.sub("", plain.replace(callback[0], "(*)"))
        else:
            kind, names = re.fullmatch(r"(.*?[ *])(\w+(?:\[\d+\])?(?:, .*)?)", plain).groups()
            for name, length in re.findall(r"(\w+)(\[\d+\])?", names):
                yield prefix + name, kind.strip() + length


def layout(folder):
    """Every constant's value, struct's size and member's offset, as the compiler gives them."""
    header = read_header()
    lines = [
        (f"{name} = %zu", name)
        for body in re.findall(r"enum \{(.*?)\}", header)
        for name in re.findall(r"WEIR_\w+", body)
    ]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (weir_\w+);", header):
        bound = ">=" if body.startswith(" size_t size;") else "="
        lines.append((f"sizeof {name} {bound} %zu", f"sizeof({name})"))
        for path, kind in members(body):
            lines.append((f"{name}.{path} at %zu: {kind}", f"offsetof({name}, {path})"))
    calls = "".join(f'printf("{text}\\n", (size_t){value});\n' for text, value in lines)
    source = f"#include <stdio.h>\n#include <weir.h>\nint main(void) {{\n{calls}}}\n"
    program = folder / "layout"
    output_of("cc", "-I", ROOT / "include", "-x", "c", "-", "-o", program, input=source)
    return output_of(program).splitlines()


def commands(weir):
    return re.findall(r"^  ([a-z]+) ", weir("--help").stdout, re.MULTILINE)


def options(weir, *command):
    """Gives the letter (or ''), the name and the value (or '') of each option in a help."""
    pattern = r"^  (?:(-\w), )?(--[a-z-]+)(?: (\S+))?"
    return re.findall(pattern, weir(*command, "--help").stdout, re.MULTILINE)


def keys(value, path):
    """Yields the path of every key in a JSON value."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys(item, f"{path}.{key}")
