#!/usr/bin/env bash
# Usage: make-bundle.sh BUILD FOLDER [PROGRAM...]
#
# Copies the device suite into FOLDER, with every library that it needs but glibc, so that
# FOLDER/test-device.sh runs it on another machine. Given programs of BUILD, it copies only those,
# and no fixtures.
set -euo pipefail
shopt -s nullglob
build=$(realpath "$1") folder=$2
shift 2
if [[ ! -f $build/libweir-cuda.so ]]; then
    echo "$build has no libweir-cuda.so, which needs nvcc from CUDA 12 or later" >&2
    exit 1
fi

mkdir -p "$folder/tests" "$folder/lib"
if (($# == 0)); then
    set -- "$build/weir" "$build"/tests/{test,bench}_card_*
    mkdir -p "$folder/tests/fixtures"
    cp -r "$build"/tests/fixtures/{blocks,models} "$folder/tests/fixtures"
fi
cp "$(dirname "$0")/test-device.sh" "$folder"
strip -o "$folder/libweir-cuda.so" "$build/libweir-cuda.so"
for program in "$@"; do
    strip -o "$folder/$(realpath --relative-to="$build" "$program")" "$program"
done
ldd "$build/libweir-cuda.so" "$@" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs cp -L -t "$folder/lib"
