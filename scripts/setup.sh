# The other scripts source this file, which makes the venv and installs what each of them needs.
# Nothing here writes to the real HOME.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}

# The versions that the drivers are tested against. Each line has a program and its package.
pinned_clis="\
claude @anthropic-ai/claude-code@2.1.358
codex @openai/codex@0.177.3
pi @mariozechner/pi-coding-agent@0.73.1
grok @xai-official/grok@1.0.41
hermes hermes-agent[acp,mcp]==0.19.0"

# The system's Python comes first. The tests start thousands of processes, and one that pyenv has
# built with its defaults takes twice as long to start.
find_python() {
    check='import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
    for candidate in ${PYTHON:-/usr/bin/python3 python3 python3.13 python3.12 python3.11}; do
        if "$candidate" -c "$check" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed, with its venv module: install it, or name it in PYTHON" >&2
    return 1
}

make_venv() {
    [ -x "$venv/bin/pip" ] && return
    python=$(find_python)
    "$python" -m venv "$venv"
}

# Python compiles a module when it is first imported, and most of these never are. It must be free
# to keep the result, or each of a run's thousands of processes would compile it again.
unset PYTHONDONTWRITEBYTECODE
pip_install="install --quiet --disable-pip-version-check --no-cache-dir --no-compile"

# install_project [EXTRA] installs the package, with that extra of pyproject.toml.
install_project() {
    stamp="$venv/installed-${1:-package}"
    cmp -s "$root/pyproject.toml" "$stamp" && return
    echo "Installing into $venv" >&2
    make_venv
    "$venv/bin/pip" $pip_install --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}

# install_cli FOLDER PROGRAM PACKAGE installs the package in FOLDER/PROGRAM, and links
# FOLDER/bin/PROGRAM to its program. Hermes comes from PyPI, and the others from npm.
install_cli() (
    mkdir -p "$1/bin"
    prefix="$(cd -P "$1" && pwd)/$2"
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$3" ] && return
    if [ "$2" != hermes ] && ! command -v npm >/dev/null; then
        echo "npm was not found, so $3 is not installed" >&2
        return
    fi
    echo "Installing $3 into $prefix" >&2
    rm -rf "$prefix"
    if [ "$2" = hermes ]; then
        "$venv/bin/python" -m venv --without-pip "$prefix"
        # A confined CLI can't write to its installation, so it would compile anew at each start.
        "$venv/bin/pip" --python "$prefix/bin/python" $pip_install --compile "$3" >&2
        ln -sf "../$2/bin/$2" "$1/bin/$2"
    else
        # Grok's install script fills ~/.grok, so npm gets another HOME but keeps its settings.
        export npm_config_userconfig="${npm_config_userconfig:-$HOME/.npmrc}"
        mkdir -p "$prefix/home"
        HOME="$prefix/home" GROK_HOME="$prefix/home/.grok" npm install --no-package-lock \
            --no-audit --no-fund --loglevel=error --prefix "$prefix" "$3" >&2
        rm -rf "$prefix/home"
        ln -sf "../$2/node_modules/.bin/$2" "$1/bin/$2"
    fi
    echo "$3" >"$prefix/installed"
)

# install_nats_server links .clis/bin/nats-server to the one on the PATH, or else to Debian's.
install_nats_server() (
    [ -x "$root/.clis/bin/nats-server" ] && return
    mkdir -p "$root/.clis/bin"
    if found=$(command -v nats-server); then
        ln -sf "$found" "$root/.clis/bin/nats-server"
        return
    fi
    prefix="$root/.clis/nats-server"
    mkdir -p "$prefix/lists/partial"
    cd "$prefix"
    # A new machine may have no package lists, and these private ones need no root.
    own_lists="-o Dir::State::Lists=$prefix/lists -o Dir::Cache=$prefix/lists"
    if {
        apt-get download nats-server ||
            { apt-get $own_lists update && apt-get $own_lists download nats-server; }
    } >/dev/null 2>&1; then
        dpkg-deb --extract nats-server_*.deb .
        ln -sf ../nats-server/usr/sbin/nats-server ../bin/nats-server
    else
        echo "nats-server is not on the PATH, and apt-get could not fetch it" >&2
    fi
    rm -rf lists nats-server_*.deb
)

# install_with_clis [EXTRA] installs the project, nats-server and every pinned CLI, side by side.
install_with_clis() {
    make_venv
    install_project "$@" &
    installs=$!
    install_nats_server &
    installs="$installs $!"
    while read -r program package; do
        install_cli "$root/.clis" "$program" "$package" &
        installs="$installs $!"
    done <<END
$pinned_clis
END
    failed=0
    for install in $installs; do
        wait "$install" || failed=1
    done
    return $failed
}
