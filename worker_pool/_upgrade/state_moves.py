"""Updates the stored paths of the old transcripts in a state folder that was moved or copied."""

import glob
import json

from worker_pool._store.store import Db


def update_paths(db: Db, transcripts: str) -> None:
    """Rewrite every stored path under the last `transcripts` folder to be under this one."""
    row = db.execute("SELECT transcripts FROM whereabouts").fetchone()
    earlier = json.loads(row[0]) if row else None
    if earlier == transcripts:
        return
    db.execute("DELETE FROM whereabouts")
    db.execute("INSERT INTO whereabouts VALUES (?)", (json.dumps(transcripts),))
    if earlier:
        as_path = _json_prefix(earlier), _json_prefix(transcripts)
        as_pattern = _json_prefix(glob.escape(earlier)), _json_prefix(glob.escape(transcripts))
        db.execute("UPDATE transcripts SET pattern = replace(pattern, ?, ?)", as_pattern)
        for field, (old, new) in {'"path": ': as_path, '"pattern": ': as_pattern}.items():
            query = "UPDATE sessions SET bookmark = replace(bookmark, ?, ?)"
            db.execute(query, (field + old, field + new))


def _json_prefix(folder: str) -> str:
    """Return the start of the JSON string of any path in this folder."""
    return json.dumps(f"{folder}/").removesuffix('"')
