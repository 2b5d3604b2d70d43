"""Runs a command with conda-forge's Metalium 0.59 set up for a card, or for a simulated Blackhole.

The package does not work as installed, so this keeps a mended copy of its compiler and headers.
Either simulator needs wolfpine in this interpreter, since it has the code for Metalium's socket.
"""

import argparse
import getpass
import os
import shlex
import shutil
import struct
import sys
from pathlib import Path

import yaml

COMPILER = "runtime/sfpi/compiler/bin/riscv32-tt-elf-g++"
DESCRIPTOR = "blackhole_simulation_1x2_arch.yaml"

# Two workarounds for silicon, in forms that the simulators refuse or misread.
HEADER_MENDS = {
    # A debug bit.
    "hw/ckernels/blackhole/metal/llk_api/llk_unpack_A_api.h": (
        b"llk_unpack_dbg_feature_disable();",
        b"",
    ),
    # It clears the zero flags of 32-bit rows as if they had 16 bits.
    "third_party/tt_llk/tt_llk_blackhole/llk_lib/llk_math_eltwise_unary_datacopy.h": (
        b"CLR_16, 0, 1",
        b"CLR_16, 1, 1",
    ),
}


def link_tree(source: Path, target: Path) -> None:
    """Links each file, so that one can be replaced and the SDK stays as it is."""
    shutil.copytree(source.resolve(), target, copy_function=os.symlink)


def replace(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def mend_compiler(path: Path) -> None:
    """Its second PT_LOAD maps the end of .dynamic read-only, so it crashes as it starts."""
    image = bytearray(path.read_bytes())
    (first,) = struct.unpack_from("<Q", image, 32)
    size, count = struct.unpack_from("<HH", image, 54)
    headers = range(first, first + size * count, size)
    loads = [at for at in headers if struct.unpack_from("<I", image, at) == (1,)]
    image[loads[1] + 4] |= 2
    path.write_bytes(image)


def describe_chip(kernels: Path, for_ttsim: bool) -> bytes:
    """The whole chip, with the DRAM endpoints that the simulator answers on."""
    chip = yaml.safe_load((kernels / "soc_descriptors/blackhole_140_arch.yaml").read_text())
    if for_ttsim:  # which translates coordinates as a card does, and 0.59 does not in a simulation
        chip["dram"] = [chip["dram"][0], chip["dram"][4]]
        del chip["dram_views"][2:]
    for view in chip["dram_views"] if for_ttsim else chip["dram_views"][1:4]:
        view["eth_endpoint"] = view["worker_endpoint"] = 0
    return str(yaml.safe_dump(chip)).encode()


def adapt_to_simulator(home: Path, for_ttsim: bool, columns: int, rows: int) -> None:
    kernels = home / "tt_metal"
    chip = describe_chip(kernels, for_ttsim)
    replace(kernels / "soc_descriptors" / DESCRIPTOR, chip)
    replace(home / "soc_descriptor.yaml", chip)
    grid = (b"end: [1, 0]", f"end: [{columns - 1}, {rows - 1}]".encode())
    for name, (old, new) in (HEADER_MENDS | {f"core_descriptors/{DESCRIPTOR}": grid}).items():
        replace(kernels / name, (kernels / name).read_bytes().replace(old, new))


def copy_sdk(sdk: Path, home: Path) -> None:
    """Of the package's two copies of tt_metal, only the one under ttnn is complete."""
    (kernels,) = {path.resolve() for path in sdk.glob("lib/python3*/site-packages/ttnn/tt_metal")}
    link_tree(kernels, home / "tt_metal")
    shutil.copytree(sdk / "libexec/tt-metalium/runtime", home / "runtime", symlinks=True)
    mend_compiler(home / COMPILER)


def write_launcher(path: Path, arguments: list[str]) -> None:
    """Metalium runs it with no standard streams, and would wait for ever if the simulator died."""
    command = [sys.executable, str(Path(__file__).resolve().with_name("simulator.py")), *arguments]
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(
        "#!/bin/sh\n"
        f'said=$({shlex.join(command)} "$PPID" 2>&1) && exit\n'
        'printf "The simulator stopped:\\n%s\\n" "$said" >>"/proc/$PPID/fd/2"\n'
        'kill "$PPID"\n'
    )
    partial.chmod(0o755)
    partial.rename(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    work = Path(__file__).resolve().parents[2] / "build/tenstorrent"
    parser.add_argument("--work", type=Path, default=work, help="the folder that install.sh filled")
    parser.add_argument("--simulator", default="", help="wolfpine, or the path of a libttsim.so")
    parser.add_argument("--columns", type=int, default=2, help="of simulated cores, 1 to 14")
    parser.add_argument("--rows", type=int, default=1, help="of simulated cores, 1 to 10")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if not (options.work / "sdk/libexec/tt-metalium").is_dir():
        parser.error(f"{options.work} has no SDK; run scripts/tenstorrent/install.sh on it")
    if not (1 <= options.columns <= 14 and 1 <= options.rows <= 10):
        parser.error("a Blackhole has up to 14 columns and 10 rows")
    if options.columns * options.rows not in (1, 2, 4, 8, 16, 32, 64, 120):
        parser.error("give a power of two of cores, or 120; Metalium crashes on most other numbers")
    if options.simulator not in ("", "wolfpine"):
        if not os.path.isfile(options.simulator):
            parser.error(f"{options.simulator} is no file; give wolfpine, or a libttsim.so")
        options.simulator = os.path.abspath(options.simulator)
    return options


def main() -> None:
    options = parse_options()
    for_ttsim = options.simulator not in ("", "wolfpine")
    simulated = f"{'ttsim' if for_ttsim else 'wolfpine'}-{options.columns}x{options.rows}"
    home = options.work.resolve() / (simulated if options.simulator else "card")
    if not home.exists():
        partial = home.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        copy_sdk(options.work / "sdk", partial)
        if options.simulator:
            adapt_to_simulator(partial, for_ttsim, options.columns, options.rows)
        partial.rename(home)
    if options.simulator:
        write_launcher(
            home / "run.sh", [options.simulator, str(options.columns), str(options.rows)]
        )
        os.environ["TT_METAL_SIMULATOR"] = str(home)
    user = getpass.getuser()
    os.environ.update(TT_METAL_HOME=str(home), TT_METAL_CACHE=str(home / "cache"), LOGNAME=user)
    # A simulator's socket is named after $USER and the second, so two runs could share one.
    os.environ["USER"] = f"{user}.{os.getpid()}" if options.simulator else user
    try:
        os.execvp(options.command[0], options.command)
    except OSError as error:
        sys.exit(f"{options.command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
