"""A scripted model on loopback, so that the real agent CLIs run with no account.

`script` lists the directives that a prompt can give the model.
"""

from tests.support.mock_model.script import Answer, Request, answer
from tests.support.mock_model.server import MockModel

__all__ = ["Answer", "MockModel", "Request", "answer"]
