#!/usr/bin/env bash
# Usage: install.sh FOLDER
#
# Installs conda-forge's Metalium into FOLDER/sdk, and the wolfpine simulator into FOLDER/venv.
set -euo pipefail
folder=${1:?usage: $0 FOLDER}
[[ -e $folder/installed ]] && exit

if ! command -v micromamba >/dev/null; then
    echo "Install micromamba to get Metalium from conda-forge, or give your own as METALIUM=FOLDER." >&2
    exit 1
fi
echo "Installing Metalium 0.59.0 and wolfpine 2.2 into $folder" >&2
rm -rf "$folder/sdk" "$folder/venv"
# Without --no-deps, PyTorch comes too.
micromamba create --yes --quiet --prefix "$folder/sdk" --override-channels --channel conda-forge \
    --no-deps tt-metalium=0.59.0 libboost-headers libhwloc=2.11.2 libnuma libstdcxx libgcc gmp mpfr \
    mpc libzlib
python3 -m venv "$folder/venv"
"$folder/venv/bin/python" -m pip install --quiet wolfpine==2.2
touch "$folder/installed"
