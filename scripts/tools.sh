# shellcheck shell=bash
# Installs programs from conda-forge into $TARGET. Other scripts source it.

# use_tools GROUP
use_tools() {
    PATH=$TARGET/tools-$1/bin:$PATH
}

# install_tools GROUP PACKAGE...
install_tools() {
    local prefix=$TARGET/tools-$1
    use_tools "$1"
    shift
    [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "error: micromamba is needed, to get $* from conda-forge; see https://mamba.readthedocs.io" >&2
        return 1
    fi
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "$@" && echo "$*" >"$prefix/.packages"
}
