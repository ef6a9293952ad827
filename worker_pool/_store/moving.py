"""Follows a state folder that was moved or copied: some transcripts are kept inside it."""

import glob
import json

from worker_pool._store.store import Db


def settle_at(db: Db, transcripts: str) -> None:
    """Point all that names the folder's transcripts at the place where they now are."""
    row = db.execute("SELECT transcripts FROM whereabouts").fetchone()
    earlier = json.loads(row[0]) if row else None
    if earlier == transcripts:
        return
    db.execute("DELETE FROM whereabouts")
    db.execute("INSERT INTO whereabouts VALUES (?)", (json.dumps(transcripts),))
    if earlier:
        as_path = _opening(earlier), _opening(transcripts)
        as_pattern = _opening(glob.escape(earlier)), _opening(glob.escape(transcripts))
        db.execute("UPDATE transcripts SET pattern = replace(pattern, ?, ?)", as_pattern)
        for field, (old, new) in {'"path": ': as_path, '"pattern": ': as_pattern}.items():
            query = "UPDATE sessions SET bookmark = replace(bookmark, ?, ?)"
            db.execute(query, (field + old, field + new))


def _opening(folder: str) -> str:
    """How a JSON string begins that is a path within this folder."""
    return json.dumps(f"{folder}/").removesuffix('"')
