"""Classifies a turn's failure in the same way for every CLI, so that a bot knows what to do."""

import re

from bridge.turns import LIMIT_CODES, TurnFailure

STATUS = re.compile(r"(?:^|\b(?:error|status|http|code)\W{0,3})\s*([45]\d\d)\b")
CODES_BY_STATUS = {
    400: "rejected",
    401: "auth",
    402: "budget",
    403: "auth",
    404: "start_failed",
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
    "rate_limit": ("rate limit", "too many requests", "temporarily limiting requests"),
    "auth": (
        *("invalid api key", "incorrect api key", "api key not valid", "no api key"),
        *("not logged in", "authentication", "unauthorized", "api key expired"),
        *("token has expired", "token could not be refreshed"),
    ),
    "rejected": (
        *("prompt is too long", "context length", "context window", "input is too long"),
        *("content filter", "content policy", "usage policy", "moderation", "invalid image"),
        *("context is too large", "image input", "support image", "item with id"),
    ),
}
WRONG_SETTING = re.compile(
    r"\b(?:unsupported|unknown|invalid|no such|not a valid|access to(?: the)?|selected) model\b"
    r"|\bmodels?\b.{0,80}\b(?:not (?:supported|found|available|exist)|deprecated|decommissioned)\b"
    r"|\bunsupported (?:parameter|value)\b"
)
"""A new conversation would get the same error, so only a change of the settings can help."""
STATED_DELAY = re.compile(r"\b(?:try again|retry) (?:in|after) ~?((?:[\d.]+ ?[a-z]+ ?){1,3})")
AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|[smhd])")
SECONDS_BY_UNIT = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def classify(
    message: str, status: object = None, *, default: str = "api", retry_at: float | None = None
) -> TurnFailure:
    """Return the failure for a provider's error message and HTTP status.

    Without a status, one is looked for in the message. `default` is the code that the CLI itself
    suggests, which applies if neither the message nor the status says more.
    """
    text = message[:2000].lower().replace("_", " ").replace("not your usage limit", "")
    if not isinstance(status, int):
        status = int(found[1]) if (found := STATUS.search(text)) else 0
    by_phrase = (code for code, phrases in CODES_BY_PHRASE.items() if _has_any(text, phrases))
    by_status = CODES_BY_STATUS.get(status, default)
    code = next(by_phrase, "start_failed" if WRONG_SETTING.search(text) else by_status)
    if status >= 500:
        code = "api"  # A server's fault is temporary, whatever its message quotes.
    elif status == 401:
        code = "auth"
    elif "request too large" in text:
        code = "rejected"  # This may come as a 429, but the request alone is over the limit.
    elif status == 429 and (code not in LIMIT_CODES or "retry in" in text):
        code = "rate_limit"
    return TurnFailure(code, message, retry_at if code in LIMIT_CODES else None)


def stated_delay_s(message: str) -> float | None:
    """Return how long an error's message says to wait, as in "Please try again in 1m30s"."""
    found = STATED_DELAY.search(message[:2000].lower())
    amounts = AMOUNT.findall(found[1]) if found else []
    return sum(float(number) * SECONDS_BY_UNIT[unit] for number, unit in amounts) or None


def _has_any(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
