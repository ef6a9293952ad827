"""A provider's error gets the code that tells a bot what to do, whichever CLI passed it on."""

import pytest

from bridge.errors import classify, stated_delay_s

CASES = {
    "rejected": [
        (400, "This conversation can't be continued"),
        (403, "Your input was flagged by moderation"),
        (None, "The context is too large to send"),
        (None, "context_length_exceeded"),
        (None, "Input is too long for requested model."),
        (429, "Request too large for this model on tokens per min: rate_limit_exceeded"),
        (413, "Request too large for this model: rate_limit_exceeded"),
        (400, "With this model, image input is not supported"),
        (404, "Item with id 'rs_1' not found."),
    ],
    "start_failed": [
        (400, "The 'big-5.1' model is not supported with this kind of account."),
        (400, "model_not_supported"),
        (None, "The model `big` does not exist or you do not have access to it."),
        (403, "This project does not have access to model `big`"),
        (400, "big is not a valid model ID"),
        (400, "Unsupported value: 'effort' can't be 'none'"),
        (404, "model: big"),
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
        (429, "The server is busy (not your usage limit)"),
        (429, "You exceeded your current quota. Please retry in 20s."),
    ],
    "usage_limit": [(429, "You have hit your usage limit")],
    "api": [
        (529, "Overloaded"),
        (503, "The model is not available right now"),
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


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 1m30.5s. Visit us", 90.5),
        ("Please retry in 250ms", 0.25),
        ("Please retry after 20 seconds.", 20),
        ("Try again in ~45 min.", 2700),
        ("Try again in 2 days 3 hours", 183_600),
        ("Try again in a while", None),
    ],
)
def test_a_delay_is_read_from_the_message(message, seconds):
    assert stated_delay_s(message) == seconds
