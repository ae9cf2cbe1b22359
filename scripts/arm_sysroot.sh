#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of the libraries that headrace needs into a folder. apt gets a state of its own there,
# so this needs no root, and the machine's architectures stay as they are.
#
#     arm_sysroot.sh FOLDER
set -euo pipefail
packages=(libpcre2-dev libutf8proc-dev libevent-dev libcurl4-openssl-dev libssl-dev libedit-dev
    libcmocka-dev libcmocka0)

root=$(realpath --canonicalize-missing "$1")
[[ $(cat "$root/packages" 2>/dev/null) == "${packages[*]}" ]] && exit 0

state=$(mktemp -d)
trap 'rm -r "$state"' EXIT
mkdir -p "$root" "$state/lists/partial"
touch "$state/status"
cd "$state"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Acquire::Languages=none
    -o Acquire::GzipIndexes=false -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$state/lists"
    -o Dir::State::status="$state/status" -o Dir::Cache="$state" -o Dir::Cache::pkgcache=cache.bin)

echo "Fetching ${packages[*]} for arm64" >&2
# One source without arm64 fails the update, though ours may have it.
"${apt[@]}" update || true
if ! "${apt[@]}" download "${packages[@]}"; then
    echo "Could not fetch the arm64 packages: check the network, and that apt's sources have arm64, as Debian's do." >&2
    exit 1
fi
for package in *.deb; do
    dpkg-deb --extract "$package" "$root"
done
echo "${packages[*]}" >"$root/packages"
