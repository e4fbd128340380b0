# shellcheck shell=bash
# Installs the programs that other scripts need. They source it, and set TARGET to cargo's target folder.

# install_conda_packages FOLDER PACKAGE...
install_conda_packages() {
    local prefix=$1
    shift
    [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "error: micromamba is needed, to get $* from conda-forge; see https://mamba.readthedocs.io" >&2
        return 1
    fi
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" &&
        echo "$*" >"$prefix/.packages"
}

# install_debian_packages PACKAGE...
install_debian_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "error: Debian or Ubuntu is needed, for these packages: $*" >&2
        return 1
    fi
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
    apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# use_tools GROUP
use_tools() {
    PATH=$TARGET/tools-$1/bin:$PATH
}

# install_tools GROUP PACKAGE...
install_tools() {
    use_tools "$1"
    install_conda_packages "$TARGET/tools-$1" "${@:2}"
}

# install_node_packages FOLDER: installs FOLDER's package.json under TARGET, with FOLDER's scripts beside it.
install_node_packages() {
    local node=$TARGET/tools-node to
    to=$TARGET/node-$(basename "$1")
    # AWS's runtime client for Node is built from source.
    install_tools node nodejs=26 cmake autoconf automake libtool || return
    mkdir -p "$to" && cp "$1"/*.mjs "$to/" || return
    cmp -s "$1/package.json" "$to/installed.json" && return
    cp "$1/package.json" "$to/" &&
        (cd "$to" && CPATH=$node/include npm_config_nodedir=$node \
            npm install --silent --no-audit --no-fund && cp package.json installed.json)
}
