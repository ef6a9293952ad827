"""Decides which of the host's variables an agent gets. This does no I/O."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from worker_pool._agents.kind import Kind, Provider
from worker_pool._isolation.settings import is_on

PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
FOR_EVERY_CLI = (
    *("PATH", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LANGUAGE", "LC_*", "TZ", "TZDIR"),
    *(*PROXIES, *map(str.lower, PROXIES), "NODE_USE_ENV_PROXY"),
    *("SSL_CERT_DIR", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA"),
    *("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE"),
    *("DO_NOT_TRACK", "DISABLE_*", "NO_UPDATE_NOTIFIER", "OTEL_SDK_DISABLED"),
    *("AWS_EC2_METADATA_DISABLED", "METADATA_SERVER_DETECTION", "NO_GCE_CHECK"),
    *("GIT_AUTHOR_*", "GIT_COMMITTER_*"),
    # A program that one of these installed finds itself through its variable.
    *("ASDF_DATA_DIR", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME"),
)
POOLS_OWN = "WORKER_POOL_*"
"""The host's own token, and what it has from a pool above it, reach no agent."""


def providers_in_use(kind: Kind, env: Mapping[str, str], words: Collection[str]) -> list[Provider]:
    """`words` are the names of providers in the CLI's settings and arguments."""
    return [
        provider
        for provider in kind.variables.providers
        if any(sign in words or is_on(env.get(sign, "")) for sign in provider.signs)
    ]


def allowed(
    host: Mapping[str, str], kind: Kind, patterns: Sequence[str], named: Collection[str]
) -> dict[str, str]:
    """Return the variables that the CLI needs, that match the patterns, or that are `named`."""
    wanted = _matcher((*FOR_EVERY_CLI, *kind.variables.passed, *patterns))
    withheld = _matcher((POOLS_OWN, *kind.variables.withheld))
    return {
        name: value
        for name, value in host.items()
        if (name in named or wanted.match(name)) and not withheld.match(name)
    }


def without_withheld(given: Mapping[str, str], kind: Kind) -> dict[str, str]:
    """Even in `env`, such a variable would lead every session to the same place."""
    withheld = _matcher(("PWD", *kind.variables.withheld))
    return {name: value for name, value in given.items() if not withheld.match(name)}


@lru_cache(maxsize=64)
def _matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
