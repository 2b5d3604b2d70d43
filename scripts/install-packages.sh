#!/usr/bin/env bash
# Usage: install-packages.sh build|package|test|browser|shells|lint|clang|aarch64...
#
# Installs what those steps need and this machine lacks, saying which. It can install only with
# apt; elsewhere it names what is missing, and stops.
set -euo pipefail

missing=()
packages=()
need() { # WHAT DEBIAN_PACKAGE TEST...
    local what=$1 package=$2
    shift 2
    "$@" >/dev/null 2>&1 && return
    missing+=("$what")
    packages+=("$package")
}
program() { need "$1" "$2" command -v "$1"; }
library() { need "$1" "$2" pkg-config --exists "$1"; }
header() { need "$1" "$2" "${CC:-cc}" -E -include "$1" -x c /dev/null; }

for step in "$@"; do
    case $step in
    build)
        need "a C compiler" build-essential "${CC:-cc}" -E -include stdio.h -x c /dev/null
        program cmake cmake
        program pkg-config pkg-config
        library json-c libjson-c-dev
        library libpcre2-8 libpcre2-dev
        library libutf8proc libutf8proc-dev
        library libxxhash libxxhash-dev
        library hwloc libhwloc-dev
        library libcurl libcurl4-openssl-dev
        library libcrypto libssl-dev
        library libedit libedit-dev
        library libmicrohttpd libmicrohttpd-dev
        # Optional elsewhere: without it, threads do the reading.
        if command -v apt-get >/dev/null; then
            library liburing liburing-dev
            need "CA certificates" ca-certificates test -s /etc/ssl/certs/ca-certificates.crt
        fi
        ;;
    package) # elsewhere there is only the tarball
        if command -v apt-get >/dev/null; then
            program dpkg-shlibdeps dpkg-dev
            program file file
        fi
        ;;
    test)
        need "Python 3 with venv" python3-venv python3 -c 'import ensurepip'
        need "GNU time" time env time -f %M true
        need "a C++ compiler" g++ "${CXX:-c++}" -E -include vector -x c++ /dev/null
        program openssl openssl
        library cmocka libcmocka-dev
        header simde/simde-features.h libsimde-dev
        ;;
    browser) # without it, the tests of the page are skipped
        program chromium-headless-shell chromium-headless-shell
        need "a font" fonts-dejavu-core test -d /usr/share/fonts
        ;;
    shells) # without these, the tests of their completions and of the manual page are skipped
        program zsh zsh
        program fish fish
        program groff groff-base
        ;;
    clang)
        program clang clang
        need "Clang's sanitizers" libclang-rt-dev \
            sh -c 'ls "$(clang -print-runtime-dir)"/libclang_rt.fuzzer*'
        ;;
    lint)
        program clang-format clang-format
        program clang-tidy clang-tidy
        ;;
    aarch64) # its libraries come from make-sysroot.sh
        program aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu
        need "the AArch64 C library" libc6-dev-arm64-cross \
            test -e /usr/aarch64-linux-gnu/include/stdio.h
        program qemu-aarch64 qemu-user
        ;;
    *)
        echo "usage: $0 build|package|test|browser|shells|lint|clang|aarch64..." >&2
        exit 2
        ;;
    esac
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
    printf 'Install these with their development files, then try again:\n' >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
fi
echo "Installing missing packages: ${packages[*]}" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
