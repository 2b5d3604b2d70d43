"""Runs a command with Metalium 0.59 set up for a simulated Blackhole of two cores.

The simulator is wolfpine, or ttsim if a libttsim.so is given. Either needs wolfpine installed for
this interpreter, since it has the code for Metalium's socket.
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


def make_home(sdk: Path, home: Path, for_ttsim: bool) -> None:
    """The package's two copies of tt_metal are each incomplete but for the one under ttnn."""
    partial = home.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    (kernels,) = {path.resolve() for path in sdk.glob("lib/python3*/site-packages/ttnn/tt_metal")}
    link_tree(kernels, partial / "tt_metal")
    shutil.copytree(sdk / "libexec/tt-metalium/runtime", partial / "runtime", symlinks=True)
    mend_compiler(partial / COMPILER)
    chip = describe_chip(kernels, for_ttsim)
    replace(partial / "tt_metal/soc_descriptors" / DESCRIPTOR, chip)
    (partial / "soc_descriptor.yaml").write_bytes(chip)
    for name, (old, new) in HEADER_MENDS.items():
        header = partial / "tt_metal" / name
        replace(header, header.read_bytes().replace(old, new))
    partial.rename(home)


def write_launcher(path: Path, ttsim: Path | None) -> None:
    """Metalium runs it with no standard streams, and would wait for ever if the simulator died."""
    command = [sys.executable, str(Path(__file__).resolve().with_name("serve.py"))]
    command += [str(ttsim.resolve())] if ttsim else []
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(
        "#!/bin/sh\n"
        f'said=$({shlex.join(command)} "$PPID" 2>&1) && exit\n'
        'printf "The simulator stopped:\\n%s\\n" "$said" >>"/proc/$PPID/fd/2"\n'
        'kill "$PPID"\n'
    )
    partial.chmod(0o755)
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdk", type=Path, required=True, help="where tt-metalium is installed")
    parser.add_argument("--work", type=Path, required=True, help="a folder for 300 MB of files")
    parser.add_argument("--ttsim", type=Path, help="a libttsim.so for Blackhole")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if options.ttsim and not options.ttsim.is_file():
        parser.error(f"{options.ttsim} is not a file")
    home = options.work.resolve() / ("ttsim" if options.ttsim else "wolfpine")
    if not home.exists():
        make_home(options.sdk, home, options.ttsim is not None)
    write_launcher(home / "run.sh", options.ttsim)
    os.environ.update(
        TT_METAL_HOME=str(home),
        TT_METAL_SIMULATOR=str(home),
        TT_METAL_CACHE=str(home / "cache"),
        USER=getpass.getuser(),
    )
    os.execvp(options.command[0], options.command)


if __name__ == "__main__":
    main()
