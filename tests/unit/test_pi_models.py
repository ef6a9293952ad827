"""Which model a resumed conversation of pi is given."""

import pytest

from worker_pool._worker.drivers.pi.settings import model_for_resume


@pytest.mark.parametrize(
    ("args", "enabled", "model"),
    [
        ([], None, ""),
        ([], ["acme/small", "acme/large"], ""),
        ([], ["acme/small", "LARGE:high"], ""),
        ([], ["acme/*"], ""),
        ([], ["acme/small:low", "acme/tiny"], "acme/small"),
        ([], ["other/*"], None),
        ([], ["small"], None),
        (["--models", "acme/tiny, acme/small"], ["acme/large"], "acme/tiny"),
        (["--model", "tiny"], ["small"], ""),
    ],
)
def test_a_list_of_models_counts_as_it_does_for_a_new_conversation(args, enabled, model):
    settings = {"defaultProvider": "acme", "defaultModel": "large", "enabledModels": enabled}
    assert model_for_resume(args, settings) == model
