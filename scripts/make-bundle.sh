#!/usr/bin/env bash
# make-bundle.sh BUILD FOLDER [PROGRAM...]: copies the CUDA plug-in, programs of BUILD (by default
# the device suite and its benchmarks) and every library that they need but glibc into FOLDER.
set -euo pipefail
shopt -s nullglob
build=$(realpath "$1") folder=$2
shift 2
(($#)) || set -- "$build"/tests/{test,bench}_card_*

mkdir -p "$folder/tests" "$folder/lib"
strip -o "$folder/libweir-cuda.so" "$build/libweir-cuda.so"
for program in "$@"; do
    strip -o "$folder/$(realpath --relative-to="$build" "$program")" "$program"
done
ldd "$build/libweir-cuda.so" "$@" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs cp -L -t "$folder/lib"
