# Sourced by the other scripts: makes the venv, and installs what each of them needs.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}

find_python() {
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed: install it, or name it in PYTHON" >&2
    return 1
}

# install_project [EXTRA]: the package, with that extra of pyproject.toml.
install_project() {
    stamp="$venv/installed-${1:-package}"
    cmp -s "$root/pyproject.toml" "$stamp" && return
    echo "Installing into $venv" >&2
    if [ ! -x "$venv/bin/pip" ]; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}

# The versions that the drivers are tested against.
clis="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @mariozechner/pi-coding-agent@0.73.1"

install_clis() {
    stamp="$root/.clis/installed"
    [ "$(cat "$stamp" 2>/dev/null)" = "$clis" ] && return
    if ! command -v npm >/dev/null; then
        echo "npm was not found, so the real CLIs are not installed" >&2
        return
    fi
    echo "Installing the real CLIs into $root/.clis" >&2
    npm install --no-package-lock --no-audit --no-fund --loglevel=error --prefix "$root/.clis" $clis >&2
    echo "$clis" >"$stamp"
}
