"""The layout of a transcript's copy in the state folder. The host fills it, and a worker reads it.

These names are a stored format, in state folders and in archives, so they never change.
"""

import os

TRANSCRIPT = "transcript"
BESIDE = "beside"
"""The folder that has the transcript's name, with subagents' transcripts and large tool results."""
MEMORY = "memory"
"""Claude Code's notes on the working folder. They are kept only if that is the session's own."""
PARTS = (BESIDE, MEMORY, TRANSCRIPT)
HISTORY = "history"
"""A folder inside BESIDE, where a worker copies the history that an ACP agent resumes from."""
RESTORED = "restored"
"""A worker lists here each path that it restores the transcript to, each ended by a NUL.

It does so first, so that `delete` finds the file even if the host never hears of it.
"""


def originals(transcript: str) -> dict[str, str]:
    """Return where the CLI keeps each part of the copy, given where it keeps the transcript."""
    return {
        BESIDE: os.path.splitext(transcript)[0],
        MEMORY: os.path.join(os.path.dirname(transcript), "memory"),
        TRANSCRIPT: transcript,
    }
