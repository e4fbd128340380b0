# shellcheck shell=bash
# Sourced by the scripts that need Node. They set TARGET to cargo's target folder.

# install_node_packages FOLDER: installs FOLDER's package.json under TARGET, with FOLDER's scripts beside it.
# Node comes from conda-forge, with the tools that build AWS's runtime client.
install_node_packages() {
    local node=$TARGET/node to
    to=$node-$(basename "$1")
    PATH=$node/bin:$PATH
    [[ -x $node/bin/node ]] ||
        micromamba create --quiet --yes --prefix "$node" --override-channels --channel conda-forge \
            nodejs=26 cmake autoconf automake libtool || return
    mkdir -p "$to" && cp "$1"/*.mjs "$to/" || return
    cmp -s "$1/package.json" "$to/installed.json" && return
    cp "$1/package.json" "$to/" &&
        (cd "$to" && CPATH=$node/include npm_config_nodedir=$node \
            npm install --silent --no-audit --no-fund && cp package.json installed.json)
}
