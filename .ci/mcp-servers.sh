#!/bin/sh
# Installs the public MCP servers that the `servers` tests talk to, and prints the folder that
# holds their programs. It is outside the checkout: $MCP_SERVERS, by default in the user's cache.
set -eu

home=${MCP_SERVERS:-${XDG_CACHE_HOME:-$HOME/.cache}/flowengine-tests/mcp-servers}
git_version=2026.10.19
everything_version=2026.8.31
stamp="$home/installed-$git_version-$everything_version"

if [ ! -e "$stamp" ]; then
    mkdir -p "$home/bin"
    # An environment of its own, since it may need another release of the SDK than flowengine.
    python3 -m venv --clear "$home/git"
    "$home/git/bin/python" -m pip install --quiet --disable-pip-version-check \
        "mcp-server-git==$git_version" >&2
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$home/everything" \
        "@modelcontextprotocol/server-everything@$everything_version" >&2
    ln -sf ../git/bin/mcp-server-git "$home/bin/"
    ln -sf ../everything/node_modules/.bin/mcp-server-everything "$home/bin/"
    touch "$stamp"
fi
echo "$home/bin"
