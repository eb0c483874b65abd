# shellcheck shell=bash
# Sourced by the other scripts.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_packages=(gcc libc6-dev meson ninja-build pkg-config fuse3 libfuse3-dev libjansson-dev libxxhash-dev libzstd-dev
    libssl-dev zlib1g-dev)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the named packages, and of the build's, that are missing.
install_packages() {
    local package missing=()
    for package in "${build_packages[@]}" "$@"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# build FOLDER [MESON_OPTION...]: prints only if it fails.
build() {
    local folder=$1 output setup=(meson setup)
    shift
    [[ -f $folder/build.ninja ]] && setup+=(--reconfigure)
    echo "Building in $folder"
    output=$("${setup[@]}" "$folder" "$repository" "$@" 2>&1 && ninja -C "$folder" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# Puts the heavy peers' Python and programs first on PATH, after installing them if need be.
enter_peer_environment() {
    local prefix=${QFS_PEERS:-$repository/build-peers}
    [[ -x $prefix/bin/llama-quantize ]] ||
        micromamba create -y -q -p "$prefix" -c conda-forge python=3.12 pip 'llama.cpp=*=cpu*' pytorch-cpu
    "$prefix/bin/python" -m pip install -q --root-user-action=ignore -r "$repository/tests/peers/requirements.txt"
    export PATH=$prefix/bin:$PATH
}
