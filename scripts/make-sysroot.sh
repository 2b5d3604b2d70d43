#!/usr/bin/env bash
# Usage: make-sysroot.sh FOLDER
#
# Unpacks Debian's arm64 libraries into FOLDER, for cmake/aarch64.cmake to link with and for qemu to
# load. apt gets lists of its own, so this needs no root and changes nothing outside FOLDER.
set -euo pipefail

packages=(libc6-dev libjson-c-dev libpcre2-dev libutf8proc-dev libxxhash-dev libhwloc-dev
    liburing-dev libcurl4-openssl-dev libssl-dev libedit-dev libmicrohttpd-dev libcmocka-dev)

sysroot=$(realpath -m "${1:?usage: $0 FOLDER}")
[[ $(cat "$sysroot/packages" 2>/dev/null) == "${packages[*]}" ]] && exit 0
if ! command -v apt-get >/dev/null; then
    echo "The AArch64 libraries come from Debian's archive, and this machine has no apt." >&2
    exit 1
fi

echo "Unpacking arm64 packages into $sysroot" >&2
state=$sysroot/apt
mkdir -p "$state/lists/partial" "$state/archives/partial"
trap 'rm -rf "$state"' EXIT
touch "$state/status"
echo '#clear APT::Update;' >"$state/no-hooks.conf" # they look after the machine's own lists
apt=(apt-get -qq -c "$state/no-hooks.conf" -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$state" -o Dir::State::status="$state/status"
    -o Dir::Cache="$state")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
for archive in "$state"/archives/{lib,nettle,zlib}*.deb; do # the rest are tools, such as perl
    dpkg-deb --extract "$archive" "$sysroot"
done

# An absolute link would lead out to this machine's own files.
find "$sysroot" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
done
echo "${packages[*]}" >"$sysroot/packages"
