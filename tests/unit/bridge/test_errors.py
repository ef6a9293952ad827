"""A provider's error gets the code that tells a bot what to do, whichever CLI passed it on."""

import pytest

from bridge.errors import classify

CASES = {
    "rejected": [
        (400, "This conversation can't be continued"),
        (403, "Your input was flagged by moderation"),
        (None, "The context is too large to send"),
        (None, "context_length_exceeded"),
        (None, "Input is too long for requested model."),
        (429, "Request too large for this model on tokens per min: rate_limit_exceeded"),
        (413, "Request too large for this model: rate_limit_exceeded"),
    ],
    "auth": [
        (401, "Rate limit of the login server"),
        (400, "API key not valid."),
        (400, "API key expired."),
        (None, "API Error: 403 forbidden"),
        (None, "OAuth token has expired."),
        (None, "Your access token could not be refreshed."),
    ],
    "budget": [(402, "Pay"), (400, "Your credit balance is too low"), (429, "insufficient_quota")],
    "rate_limit": [
        (429, "Slow down"),
        (None, "429 Slow down"),
        (429, "You exceeded your current quota. Please retry in 20s."),
    ],
    "usage_limit": [(429, "You have hit your usage limit")],
    "api": [
        (529, "Overloaded"),
        (502, "The authentication server is down"),
        (None, "The stream ended after 401 bytes"),
    ],
}


@pytest.mark.parametrize(
    ("code", "status", "message"), [(code, *case) for code in CASES for case in CASES[code]]
)
def test_the_status_and_the_message_give_the_code(code, status, message):
    assert classify(message, status).code == code


def test_only_a_limit_has_a_time_to_retry_at():
    assert [classify("", status, retry_at=5).retry_at for status in (429, 401)] == [5, None]
