"""Tells a login's tokens, which a CLI must be able to replace, from the rest of its file.

The rest may name a command, a variable or a server's address. An agent that could change those
would steer every other session, and the operator's own CLI.
"""

from typing import Any

REFRESH_KEYS = frozenset({"last_refresh", "refresh", "refresh_token", "refreshToken"})


def can_refresh(value: Any) -> bool:
    """True if this JSON value has a refresh token at any depth."""
    if isinstance(value, dict):
        return _has_tokens(value) or any(map(can_refresh, value.values()))
    return isinstance(value, list) and any(map(can_refresh, value))


def with_new_tokens(original: Any, last: Any, copy: Any) -> Any:
    """Return the operator's login, with the tokens that a CLI has since put into its copy.

    `last` is what the copy began as. Where the operator's has changed too, it stays as it is.
    """
    if isinstance(original, list) and isinstance(last, list) and isinstance(copy, list):
        return [with_new_tokens(one, _twin(one, last), _twin(one, copy)) for one in original]
    if not (isinstance(original, dict) and isinstance(last, dict) and isinstance(copy, dict)):
        return original
    new = {key: with_new_tokens(one, last.get(key), copy.get(key)) for key, one in original.items()}
    if _has_tokens(original) and original == last:
        for key, value in copy.items():
            if key != "type" and _is_plain(value) and _is_plain(original.get(key)):
                new[key] = value
    return new


def _has_tokens(entry: dict[str, Any]) -> bool:
    return not REFRESH_KEYS.isdisjoint(entry)


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return "://" not in value and not value.startswith("!")
    return not isinstance(value, dict | list)


def _twin(entry: Any, others: list[Any]) -> Any:
    """A CLI may reorder a list of logins, so each is known by its id."""
    id = entry.get("id") if isinstance(entry, dict) else None
    return next((one for one in others if isinstance(one, dict) and one.get("id") == id), None)
