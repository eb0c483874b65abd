"""The layout of the Hugging Face cache."""

import hashlib
import os


def as_cache_entry(folder, cache, repository, revision="main", commit="c0ffee"):
    """Copies a model into the cache, as blobs and symlinks. Returns the snapshot."""
    entry = cache / ("models--" + repository.replace("/", "--"))
    snapshot = entry / "snapshots" / commit
    for made in ("blobs", "refs"):
        (entry / made).mkdir(parents=True, exist_ok=True)
    (entry / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
    (entry / "refs" / revision).write_text(snapshot.name)
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        blob = entry / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()
        blob.write_bytes(file.read_bytes())
        link = snapshot / file.relative_to(folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot
