"""The rules of docs/architecture.md that no compiler checks."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the top down, as that page's table has them.
LAYERS = re.findall(r"^\| `src/(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)


def code_of(*folders):
    """Each source file's path and its text, without comments."""
    paths = [
        path
        for folder in folders
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".c", ".h", ".cu", ".cuh", ".cpp")
    ]
    assert paths
    comments = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/', re.S)
    return [(str(p.relative_to(ROOT)), comments.sub(r"\1", p.read_text())) for p in paths]


def matches(pattern, *folders):
    return {
        (path, found) for path, code in code_of(*folders) for found in re.findall(pattern, code)
    }


def includes_of(*folders):
    """Each file, with each header of src/ that it includes."""
    return {
        (path, header)
        for path, header in matches(r'#\s*include ["<](\S+)[">]', *folders)
        if header.startswith("..") or (ROOT / "src" / header).is_file()
    }


def symbols_of_library(build, *command):
    done = subprocess.run([*command, build / "libweir.a"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_table_lists_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "src").iterdir())


def test_each_folder_includes_only_those_below_it():
    assert not [
        (path, header)
        for depth, layer in enumerate(LAYERS)
        for path, header in includes_of(f"src/{layer}")
        if header.split("/")[0] not in LAYERS[depth:]
    ]


def test_text_knows_no_tensors():
    reached = {header.split("/")[0] for _, header in includes_of("src/text")}
    assert reached <= {"text", "checkpoint", "base"}


def test_the_program_sees_only_the_public_header_and_base():
    assert {header.split("/")[0] for _, header in includes_of("app")} == {"base"}
    assert not includes_of("examples", "include")


def test_a_back_end_keeps_its_headers_to_itself():
    """But for the CPU's entry and its tiers, which the engine calls."""
    cpu = ("backend/cpu/cpu.h", "backend/cpu/kernels.h")
    assert not [
        (path, header)
        for path, header in includes_of("src")
        if re.match(r"backend/\w+/", header)
        and not path.startswith(f"src/backend/{header.split('/')[1]}/")
        and not (path.startswith("src/engine/") and header in cpu)
    ]


def test_the_decoder_knows_no_family_by_name():
    files = (ROOT / "src/model/families").glob("*.c")
    names = {re.sub(r"\d+", "", path.stem) for path in files} - {"families", "standard", "sampling"}
    # llama3 is a kind of RoPE scaling, which any family's config may ask for.
    found = matches(rf"(?i)(?:{'|'.join(names)})(?!(?<=llama)3)", "src/model", "src/store")
    assert {path.rpartition("/")[0] for path, _ in found} == {"src/model/families"}


def test_only_kernels_and_readers_name_a_stored_format():
    """The rest asks a format's row, and names only those that Weir itself converts to."""
    stored = set(re.findall(r"\.id = (FORMAT_\w+)", (ROOT / "src/format/format.c").read_text()))
    folders = (f"src/{layer}" for layer in LAYERS[: LAYERS.index("backend")])
    named = stored & {name for _, name in matches(r"\bFORMAT_\w+", *folders)}
    assert "FORMAT_F32" in named
    assert named <= {"FORMAT_F32", "FORMAT_F16", "FORMAT_BF16", "FORMAT_Q8_0"}


def test_the_library_never_prints_exits_or_reads_the_environment(build):
    called = set(re.findall(r" U (?:__)?(\w+?)(?:_chk)?\n", symbols_of_library(build, "nm", "-u")))
    assert "memcpy" in called
    printing = {"stdout", "stderr", "printf", "vprintf", "puts", "putchar", "perror", "syslog"}
    ending = {"exit", "_exit", "_Exit", "quick_exit", "abort", "assert_fail", "err", "errx"}
    environment = {"getenv", "secure_getenv", "setenv", "putenv", "environ"}
    whole_process = {"setlocale", "signal", "sigaction", "chdir", "umask", "rand", "strtok"}
    assert not called & (printing | ending | environment | whole_process)


def test_the_library_has_no_mutable_global_state(build):
    objects = re.findall(
        r" (\.\S+)\t\w+ .*?(\S+)$", symbols_of_library(build, "objdump", "-t"), re.M
    )
    assert any(section.startswith(".rodata") for section, _ in objects)
    writable = {
        name
        for section, name in objects
        if re.match(r"\.t?(bss|data)(?!\.rel\.ro)", section)
        and not name.startswith((".", "__", "$"))  # the compiler's and the sanitizers' own
    }
    # The grids of AVX-512's byte permutes are packed once, and then only read.
    assert not {name for name in writable if "packed" not in name}
