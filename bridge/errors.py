"""Classifies a turn's failure in the same way for every CLI, so that a bot knows what to do."""

import re

from bridge.turns import LIMIT_CODES, TurnFailure

STATUS = re.compile(r"(?:^|\b(?:error|status|http|code)\W{0,3})\s*([45]\d\d)\b")
CODES_BY_STATUS = {
    400: "rejected",
    401: "auth",
    402: "budget",
    403: "auth",
    413: "rejected",
    422: "rejected",
    429: "rate_limit",
}
# Providers use one status for several causes: a 400 may be an empty account or a bad key, and a
# 429 may be a spent quota. A phrase therefore outranks the status. The first match wins.
CODES_BY_PHRASE = {
    "budget": (
        *("credit balance", "insufficient credit", "out of credits", "insufficient balance"),
        *("insufficient quota", "spend limit", "spending limit", "billing hard limit"),
        *("maximum budget", "max budget", "budget exceeded", "budget has been exceeded"),
        *("specified api usage limits", "exceeded your current quota"),
    ),
    "usage_limit": ("usage limit",),
    "rate_limit": ("rate limit", "too many requests"),
    "auth": (
        *("invalid api key", "incorrect api key", "api key not valid", "no api key"),
        *("not logged in", "authentication", "unauthorized", "api key expired"),
        *("token has expired", "token could not be refreshed"),
    ),
    "rejected": (
        *("prompt is too long", "context length", "context window", "input is too long"),
        *("content filter", "content policy", "usage policy", "moderation", "invalid image"),
        "context is too large",
    ),
}


def classify(
    message: str, status: object = None, *, default: str = "api", retry_at: float | None = None
) -> TurnFailure:
    """Return the failure for a provider's error message and HTTP status.

    Without a status, one is looked for in the message. `default` is the code that the CLI itself
    suggests, which applies if neither the message nor the status says more.
    """
    text = message[:2000].lower().replace("_", " ")
    if not isinstance(status, int):
        status = int(found[1]) if (found := STATUS.search(text)) else 0
    by_phrase = (code for code, phrases in CODES_BY_PHRASE.items() if _has_any(text, phrases))
    code = next(by_phrase, CODES_BY_STATUS.get(status, default))
    if status >= 500:
        code = "api"  # A server's fault is temporary, whatever its message quotes.
    elif status == 401:
        code = "auth"
    elif "request too large" in text:
        code = "rejected"  # This may come as a 429, but the request alone is over the limit.
    elif status == 429 and (code not in LIMIT_CODES or "retry in" in text):
        code = "rate_limit"
    return TurnFailure(code, message, retry_at if code in LIMIT_CODES else None)


def _has_any(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
