# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing on Debian or Ubuntu, and says so on stderr.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/watchpost-dev
# shellcheck disable=SC2034 # used by the scripts that source this one
{
    assets=${WATCHPOST_TEST_ASSETS:-$dev_cache/assets}
    watchpost=$(cd "$repo" && realpath -m "${CARGO_TARGET_DIR:-target}")/release/watchpost
}

product_packages=(
    build-essential pkg-config libssl-dev ca-certificates
    libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libgstrtspserver-1.0-dev
    gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad
    gstreamer1.0-plugins-ugly gstreamer1.0-libav glib-networking
    mosquitto python3-pip
)

say() { echo "==> $*" >&2; }

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    else
        fail "this needs root, and sudo is missing. As root, run: $*"
    fi
}

update_apt_lists() {
    [[ -n ${apt_lists_updated:-} ]] && return
    say "Updating apt's package lists"
    # One broken third-party source must not stop an installation that does not need it.
    as_root apt-get update -qq >&2 || say "apt-get update failed; going on with the lists that there are"
    apt_lists_updated=yes
}

# Container images ship without apt's lists, and `apt-get download` needs them.
need_apt_source_for() {
    command -v apt-get >/dev/null || return 0
    [[ -n $(apt-get download --print-uris "$1" 2>/dev/null) ]] || update_apt_lists
}

need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "There is no apt here. If a step fails, install your system's equivalents of: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    update_apt_lists
    say "Installing with apt: ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# need_command COMMAND PACKAGE: a copy from anywhere will do, and the package might conflict with it.
need_command() {
    command -v "$1" >/dev/null || need_packages "$2"
}

need_cargo() {
    command -v cargo >/dev/null || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    command -v cargo >/dev/null || fail "cargo is missing. Install Rust with rustup, then run this again."
}

# need_venv NAME REQUIREMENTS [PYTHON]: makes $dev_cache/NAME match a requirements file.
need_venv() {
    local venv=$dev_cache/$1
    cmp -s "$2" "$venv/requirements.txt" && "$venv/bin/python" -c '' && return
    need_packages python3-venv
    say "Installing with pip into $venv: $(grep -v '^#' "$2" | xargs)"
    "${3:-python3}" -m venv --clear "$venv" >&2
    "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check -r "$2" >&2
    cp "$2" "$venv/requirements.txt"
}

# need_node_tools NAME LIST: makes $dev_cache/NAME hold the listed npm packages.
need_node_tools() {
    local folder=$dev_cache/$1
    need_command npm npm
    cmp -s "$2" "$folder/packages.txt" && return
    say "Installing with npm into $folder: $(xargs <"$2")"
    mkdir -p "$folder"
    xargs npm install --prefix "$folder" --loglevel error --no-audit --no-fund --ignore-scripts <"$2" >&2
    cp "$2" "$folder/packages.txt"
}

# need_conda_program NAME [PACKAGE]: puts a program from conda-forge on the path, unless it is there already.
need_conda_program() {
    local prefix=$dev_cache/$1
    PATH=$PATH:$prefix/bin
    command -v "$1" >/dev/null && return
    say "Installing from conda-forge into $prefix: $1"
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${2:-$1}" >&2
    else
        need_venv conda "$repo/scripts/conda-requirements.txt"
        "$dev_cache/conda/bin/python" "$repo/scripts/conda_install.py" "$prefix" "${2:-$1}"
    fi
}

# Leaves a working binary at $watchpost.
build_watchpost() {
    need_cargo
    need_packages "${product_packages[@]}"
    say "Building (the first time takes several minutes)"
    (cd "$repo" && cargo build --release --locked >&2)
    "$watchpost" runtime install cpu >&2
}
