"""An installation, moved after it was made, and the packages."""

import json
import os
import re
import shutil
import tarfile

import pytest
from install.interface import ROOT, output_of
from model_files import MODELS

pytestmark = pytest.mark.xdist_group("installed")  # so that there is one installation
MODEL = MODELS.parent / "trained"


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    if "WEIR_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
        pytest.skip("nobody installs a build with the sanitizers")
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", build, "--component", "weir", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.glob("lib*/**/libweir.so")).parent


@pytest.fixture(scope="module")
def answer(build):
    text = output_of(build / "ask", MODEL)
    assert text.strip()
    return text


@pytest.fixture
def plugin(build, libraries):
    """Puts the emulation where an installation has the CUDA plug-in."""
    (libraries / "weir").mkdir(exist_ok=True)
    return shutil.copy(build / "libweir-emulated.so", libraries / "weir" / "libweir-cuda.so")


def plugins_of(program):
    return json.loads(output_of(program, "--version", "--json"))["plugins"]


def test_holds_no_test_device_and_no_path_of_the_build(prefix, libraries):
    assert {path.name for path in prefix.rglob("libweir-*")} <= {"libweir-cuda.so"}
    for binary in (prefix / "bin" / "weir", libraries / "libweir.so"):
        assert "PATH" not in output_of("readelf", "--dynamic", binary)
    for text in [*libraries.glob("pkgconfig/*"), *libraries.glob("cmake/weir/*")]:
        assert str(prefix.parent) not in text.read_text()
        assert str(ROOT) not in text.read_text()


def test_the_pages_keep_their_links(prefix):
    pages = prefix / "share/doc/weir"
    targets = {
        page.parent.relative_to(pages) / target
        for page in pages.rglob("*.md")
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    }
    assert len(targets) > 20
    assert [path for path in targets if (ROOT / path).exists() != (pages / path).exists()] == []


def test_the_program_finds_its_plugins(prefix, plugin, tmp_path):
    link = tmp_path / "weir"
    link.symlink_to(prefix / "bin" / "weir")
    assert plugins_of(link) == [{"name": "cuda", "path": str(plugin), "unusable": None}]
    plan = json.loads(output_of(link, "plan", MODEL, "--no-probe", "--json", cwd="/"))
    assert plan["device"]["name"] == "Emulated card"
    plugin.write_text("not a shared object")
    assert f"unusable: {plugin}" in output_of(link, "--version")


def test_a_program_outside_bin_does_not_look_above_its_folder(prefix, plugin):
    (prefix / "downloads").mkdir()
    assert plugins_of(shutil.copy(prefix / "bin" / "weir", prefix / "downloads")) == []


def test_the_example_links_through_pkg_config(prefix, libraries, plugin, answer, tmp_path):
    env = {**os.environ, "PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "weir", env=env).split()
    output_of("cc", prefix / "share/doc/weir/examples/ask.c", *flags, "-o", tmp_path / "ask")
    counts = tmp_path / "counts.json"
    env |= {"LD_LIBRARY_PATH": str(libraries), "WEIR_EMULATED_COUNTS": str(counts)}
    env["WEIR_EMULATED_MEMORY"] = "64K"  # too small to run on, which would be slow
    assert output_of(tmp_path / "ask", MODEL, env=env) == answer
    assert counts.exists(), "the library did not open its plug-in"


def test_the_example_links_through_the_cmake_package(prefix, libraries, answer, tmp_path):
    shutil.rmtree(libraries / "weir", ignore_errors=True)
    examples = prefix / "share/doc/weir/examples"
    output_of("cmake", "-S", examples, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "ask", MODEL) == answer


def pack(build, generator, folder):
    # Told of any other generator, CPack would first run make, under the other tests.
    settings = ("-D", "CPACK_CMAKE_GENERATOR=Ninja")
    output_of(
        "cpack", "--config", build / "CPackConfig.cmake", "-G", generator, "-B", folder, *settings
    )
    return next(folder.glob("weir*"))


@pytest.mark.usefixtures("prefix")
def test_the_tarball_runs_where_it_is_unpacked(build, weir, tmp_path):
    with tarfile.open(pack(build, "TGZ", tmp_path)) as archive:
        (top,) = {name.split("/")[0] for name in archive.getnames()}
    output_of("tar", "-xf", next(tmp_path.glob("*.tar.gz")), "-C", tmp_path)
    version = output_of(tmp_path / top / "bin" / "weir", "--version")
    assert version.split("\n")[0] == weir("--version").stdout.split("\n")[0]
    needs = (tmp_path / top / "README.txt").read_text()
    assert "libjson-c.so." in needs and "libmicrohttpd.so." in needs


@pytest.mark.usefixtures("prefix")
def test_the_deb(build, tmp_path):
    if not (shutil.which("dpkg-shlibdeps") and shutil.which("file")):
        pytest.skip("a .deb needs dpkg-dev and file")
    deb = pack(build, "DEB", tmp_path)
    depends = output_of("dpkg-deb", "--field", deb, "Depends")
    assert all(name in depends for name in ["ca-certificates", "libc6", "libcurl", "libhwloc"])
    assert "nvidia" not in depends and "cuda" not in depends
    files = {line.split()[5] for line in output_of("dpkg-deb", "--contents", deb).splitlines()}
    assert files >= {
        "./usr/bin/weir",
        "./usr/include/weir.h",
        "./usr/share/doc/weir/copyright",
        "./usr/share/doc/weir/docs/install.md",
        "./usr/share/man/man1/weir.1.gz",
        "./usr/share/bash-completion/completions/weir",
        "./usr/share/zsh/vendor-completions/_weir",
        "./usr/share/fish/vendor_completions.d/weir.fish",
    }
    names = {os.path.basename(name) for name in files}  # the folder of libraries varies
    assert names >= {"libweir.so", "libweir.so.0", "weir.pc", "weirConfig.cmake"}
    assert not [name for name in files if "libweir-" in name and "libweir-cuda" not in name]
