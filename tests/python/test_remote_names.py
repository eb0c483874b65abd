"""Which file a URL leads to: queries, chains, archives, redirects, and folders whose pages cannot be trusted."""

import io
import json
import os
import shutil
import tarfile
import time
import zipfile

import fsspec
import numpy as np
import pytest

import qfs
from support.containers import write_json, write_model, write_safetensors
from support.remote_cases import run_module
from support.servers import serving

CONFIG = {"model_type": "x"}
ROWS = np.arange(2**22, dtype=np.float32).reshape(16, -1)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


def write_number(folder, number):
    return write_model(folder, {"a": np.full(4, number, np.float32)}, CONFIG)


def test_urls_that_differ_in_their_query_are_two_models(server, tmp_path):
    def by_revision(request):
        request.file = tmp_path / request.query["rev"] / request.file.relative_to(tmp_path)
        request.answer()

    server.hook = by_revision
    for number in 1, 2:
        write_number(tmp_path / f"{number}/m", number)
    write_json(tmp_path / "2/m/tokenizer.json", {"of": "the base"})
    first, second = (f"{server.url}/m?rev={number}" for number in (1, 2))
    assert "1 different" in run_module("diff", first, second, status=1).stdout
    with qfs.open(first, base=second) as model:
        assert model["a"][0] == 1 and json.loads(model.checkpoint.files["tokenizer.json"]) == {"of": "the base"}


def test_members_of_two_archives_are_two_models(tmp_path):
    archives = [shutil.make_archive(tmp_path / f"{n}", "zip", write_number(tmp_path / f"{n}", n)) for n in (1, 2)]
    urls = [f"zip://model.safetensors::{archive}" for archive in archives]
    assert "1 different" in run_module("diff", *urls, status=1).stdout


@pytest.mark.parametrize("hidden", [("ETag",), ("ETag", "Last_Modified")])
def test_without_an_etag_the_url_is_part_of_the_fingerprint(hidden, server, tmp_path):
    def hide(request):
        request.hidden_headers = hidden
        request.answer()

    def fingerprint(name):
        with qfs.open(f"{server.url}/{name}") as model:
            return model._opened.reference.fingerprint

    server.hook = hide
    for number in 1, 2:
        for path in write_number(tmp_path / f"{number}", number).iterdir():
            os.utime(path, ns=(0, 0))
    assert fingerprint("1") == fingerprint("1") != fingerprint("2")


@pytest.mark.parametrize("member", ["", "model.safetensors"])
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_the_top_of_an_archive(kind, member, server, tmp_path):
    folder, archive = write_number(tmp_path / "m", 1), tmp_path / f"a.{kind}"
    with zipfile.ZipFile(archive, "w") if kind == "zip" else tarfile.open(archive, "w") as out:
        for path in folder.iterdir():
            (out.write if kind == "zip" else out.add)(path, path.name)
    for place in archive, f"{server.url.replace('://', '://me:SECRET@')}/{archive.name}?token=SECRET":
        with qfs.open(f"{kind}://{member}::{place}") as model:
            assert model["a"][0] == 1 and model.checkpoint.config["model_type"] == "x"
            assert archive.name in repr(model) and "SECRET" not in repr(model) + json.dumps(model.manifest)


def test_a_file_at_the_top_of_a_filesystem(demo):
    memory = fsspec.filesystem("memory")
    memory.pipe("/top.gguf", demo.read_bytes())
    assert list(qfs.open("memory://top.gguf")) == list(qfs.open(demo))
    memory.rm("/top.gguf")
    with pytest.raises(qfs.NotFoundError, match="memory://top.gguf"):
        qfs.open("memory://top.gguf")


class OnePosition(fsspec.AbstractFileSystem):
    """Local files that share one position, as the members of a tar file do."""

    protocol, root_marker, position = "oneposition", "/", 0

    def ls(self, path, detail=True):
        return fsspec.filesystem("file").ls(path, detail=detail)

    def info(self, path):
        return fsspec.filesystem("file").info(path)

    def _open(self, path, **options):
        class File(io.FileIO):
            def seek(self, position):
                OnePosition.position = position

            def read(self, size):
                time.sleep(0.002)  # Another thread could now move the position.
                return os.pread(self.fileno(), size, OnePosition.position)

        return File(path)


def test_threads_take_turns_at_a_filesystem_with_one_position(tmp_path):
    fsspec.register_implementation("oneposition", OnePosition, clobber=True)
    write_model(tmp_path, {f"{n}": row for n, row in enumerate(ROWS)})
    with qfs.open(f"oneposition://{tmp_path}", threads=4) as model:
        assert all(np.array_equal(model[f"{n}"].numpy(), row) for n, row in enumerate(ROWS))


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_in_front_of_a_folder_with_a_query(cache, server, tmp_path):
    write_number(tmp_path / "m", 1)
    server.token = "SECRET"
    with qfs.open(f"{cache}::{server.url}/m?token=SECRET") as model:
        assert model["a"][0] == 1 and model.checkpoint.config["model_type"] == "x"


@pytest.mark.parametrize("status", [400, 405, 500, 501])
def test_a_folders_status_is_no_error(status, server, tmp_path):
    write_number(tmp_path / "m", 1)
    server.hook = lambda request: request.reply(status) if request.file.is_dir() else request.answer()
    for name in "m", "m/model.safetensors":
        with pytest.warns(qfs.ModelWarning, match="cannot be listed"), qfs.open(f"{server.url}/{name}") as model:
            assert model["a"][0] == 1 and model.checkpoint.config["model_type"] == "x"


@pytest.mark.parametrize("links", [["model.safetensors", "config.json"], ["about.html", "gone.json"]])
def test_a_page_that_is_no_listing_hides_nothing(links, server, tmp_path):
    folder = write_number(tmp_path / "m", 1)
    write_safetensors(folder / "more.safetensors", {"b": np.ones(1, np.float32)})
    write_json(
        folder / "model.safetensors.index.json", {"weight_map": {"a": "model.safetensors", "b": "more.safetensors"}}
    )
    write_json(folder / "tokenizer.json", {})
    # The same page also answers for the files that are not there.
    server.hook = lambda request: request.answer() if request.file.is_file() else request.send_page(links)
    with pytest.warns(qfs.ModelWarning, match="cannot be listed"), qfs.open(f"{server.url}/m") as model:
        assert list(model) == ["a", "b"]
        assert dict(model.checkpoint.files) == dict(qfs.open(folder).checkpoint.files)


SIGNED = "/m%28v1%29?key=a%2Fb%3B%7E"


@pytest.fixture
def store(server, tmp_path):
    """Has the file that `server` redirects to, but only at its `path`. Both note each request's login."""

    def redirect(request):
        if request.file.name != "model.safetensors":
            return request.answer()
        server.logins.append(request.headers["Authorization"])
        return request.reply(302, Location=store.url + store.path.replace("%20", " "))

    def check(request):
        store.logins.append(request.headers["Authorization"])
        request.file = tmp_path / "m/model.safetensors"
        return request.answer() if request.path == store.path else request.reply(403)

    write_model(tmp_path / "m", {"a": ROWS})
    with serving(tmp_path) as store:
        server.hook, server.logins = redirect, []
        store.hook, store.logins, store.path = check, [], SIGNED
        yield store


@pytest.mark.parametrize("path", [SIGNED, "/a%20b"])
def test_a_redirect_is_sent_as_spelled_and_kept_until_it_expires(path, server, store):
    store.path = path
    with qfs.open(f"{server.url}/m") as model:
        assert model["a"][4, 0] == ROWS[4, 0] and len(server.logins) == 1
        store.path = f"{SIGNED}2"
        assert model["a"][-1, -1] == ROWS[-1, -1] and len(server.logins) > 1


LOGIN = {"headers": {"Authorization": "Bearer SECRET"}}


@pytest.mark.parametrize("options", [LOGIN, {"client_kwargs": LOGIN}])
def test_a_login_does_not_follow_a_redirect_to_another_host(options, server, store):
    with qfs.open(f"{server.url}/m", storage_options=options) as model:
        assert model["a"][-1, -1] == ROWS[-1, -1]
    assert set(server.logins) == {"Bearer SECRET"} and set(store.logins) == {None}
