"""A folder, served on loopback as plain HTTP, an S3 bucket or a Hub, with latency and failures on demand."""

import contextlib
import html
import json
import re
import threading
import time
import uuid
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

BUCKET = "bucket"


def etag_of(path):
    return f'"{path.stat().st_mtime_ns:x}"'


class Plain(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    prefix, hidden_headers = "", ()

    def log_message(self, *arguments):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        parts = urlsplit(self.path)
        self.query = {key: values[0] for key, values in parse_qs(parts.query, keep_blank_values=True).items()}
        self.file = self.server.folder / unquote(parts.path).removeprefix(self.prefix).lstrip("/")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.range = range(int(asked[1]), int(asked[2]) + 1) if asked else range(0)
        self.failure = self.server.failure
        time.sleep(self.server.latency)
        return True

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if name not in self.hidden_headers:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_page(self, names):
        links = "".join(f'<a href="{quote(name)}">{html.escape(name)}</a>' for name in names)
        self.reply(200, f"<html>{links}</html>".encode(), Content_Type="text/html")

    def send_listing(self):
        if not self.server.lists or not self.file.is_dir():
            return self.reply(404)
        return self.send_page(["../", *(path.name + "/" * path.is_dir() for path in self.file.iterdir())])

    def send_file(self):
        server, size = self.server, self.file.stat().st_size
        asked = server.takes_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        headers = {"ETag": etag_of(self.file), "Last_Modified": formatdate(self.file.stat().st_mtime, usegmt=True)}
        headers |= {"Content_Range": f"bytes {start}-{end - 1}/{size}"} if asked else {}
        if isinstance(self.failure, int) or (asked and start >= size):
            return self.reply(self.failure or 416)
        if self.failure == "drop":
            self.close_connection = True
            return None
        if self.failure == "silence":
            time.sleep(3)
        self.reply(206 if asked else 200, Content_Length=end - start, **headers)
        if self.command == "HEAD":
            return None
        self.close_connection = self.failure == "short"
        end -= (end - start + 1) // 2 * self.close_connection
        server.requests.append(end - start)
        with open(self.file, "rb") as file:
            file.seek(start)
            while start < end:
                sent = self.wfile.write(file.read(min(end - start, 2**20)))
                start += sent
                server.sent.append(sent)
        return None

    def do_GET(self):
        (self.server.hook or type(self).answer)(self)

    def answer(self):
        if self.server.token and self.query.get("token") != self.server.token:
            return self.reply(403)
        return self.send_file() if self.file.is_file() else self.send_listing()

    do_HEAD = do_GET


class Bucket(Plain):
    prefix = f"/{BUCKET}"

    def xml(self, tag, body):
        self.reply(200, f"<{tag}>{body}</{tag}>".encode())

    def send_listing(self):
        if self.file != self.server.folder:
            return self.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        prefix, items = self.query.get("prefix", ""), set()
        for path in filter(lambda path: path.is_file(), self.file.rglob("*")):
            key = str(path.relative_to(self.file))
            inner, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash and self.query.get("delimiter"):
                items.add(f"<CommonPrefixes><Prefix>{prefix}{inner}/</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                about = f"<Size>{path.stat().st_size}</Size><ETag>{etag_of(path)}</ETag>"
                items.add(f"<Contents><Key>{key}</Key>{about}</Contents>")
        return self.xml("ListBucketResult", f"<KeyCount>{len(items)}</KeyCount>{''.join(sorted(items))}")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "uploadId" in self.query:
            self.server.uploads[self.query["uploadId"]][int(self.query["partNumber"])] = body
        else:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_bytes(body)
        self.reply(200, ETag='"part"')

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "uploads" in self.query:
            self.server.uploads[number := uuid.uuid4().hex] = {}
            return self.xml("InitiateMultipartUploadResult", f"<UploadId>{number}</UploadId>")
        parts = self.server.uploads.pop(self.query["uploadId"])
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(b"".join(parts[number] for number in sorted(parts)))
        return self.xml("CompleteMultipartUploadResult", "<ETag>whole</ETag>")

    def do_DELETE(self):
        if self.server.uploads.pop(self.query.get("uploadId"), None) is None:
            self.file.unlink(missing_ok=True)
        self.reply(204)


class Hub(Plain):
    """The folder OWNER/NAME is a repository, and buckets/OWNER/NAME a bucket. Their files redirect to `server.store`,
    another server of the same folder, with its token as the signature."""

    COMMIT = "1234abcd" * 5
    ROUTE = re.compile(r"(?:/api)?(?:/models)?/((?:buckets/)?[^/]+/[^/]+)/?(revision|tree|resolve)?/?(.*)")

    def refuse(self, status, code):
        self.reply(status, X_Error_Code=code)

    def send_json(self, value):
        self.reply(200, json.dumps(value).encode(), Content_Type="application/json")

    def answer(self):
        name, verb, inner = self.ROUTE.fullmatch(unquote(urlsplit(self.path).path)).groups()
        top, revision = self.server.folder / name, ""
        if not name.startswith("buckets/"):
            revision, _, inner = inner.partition("/")
        if not top.is_dir():
            return self.refuse(401, "RepoNotFound")
        if revision not in ("", "main", self.COMMIT):
            return self.refuse(404, "RevisionNotFound")
        if verb == "resolve":
            return self.reply(302, Location=f"{self.server.store.url}/{name}/{inner}?token={self.server.store.token}")
        if verb == "tree":
            about = {"type": "file", "oid": "0", "xetHash": "0"}
            paths = (top / inner).iterdir()
            return self.send_json([about | {"path": path.name, "size": path.stat().st_size} for path in paths])
        about = {"id": name, "sha": self.COMMIT, "private": False, "size": 0, "totalFiles": 0}
        return self.send_json(about | {"createdAt": "2025-01-01T00:00:00.000Z"})


class Server(ThreadingHTTPServer):
    """`failure` is a status, "short", "drop" or "silence". `requests` has the size of each reply with a file's bytes,
    and `sent` what went out of those before the client hung up.

    `hook(request)` takes the place of `request.answer()` for a GET. It may change the request first, and call that."""

    request_queue_size = 128
    latency, failure, token, lists, takes_ranges, hook = 0, None, None, True, True, None

    def __init__(self, folder, protocol):
        super().__init__(("127.0.0.1", 0), {"http": Plain, "s3": Bucket, "hf": Hub}[protocol])
        self.folder, self.requests, self.sent, self.uploads = folder, [], [], {}
        self.url, self.options = f"http://127.0.0.1:{self.server_port}", {}
        if protocol == "s3":
            settings = {"retries": {"max_attempts": 0}, "request_checksum_calculation": "when_required", "proxies": {}}
            self.options = {"key": "id", "secret": "SECRET", "endpoint_url": self.url, "config_kwargs": settings}
            self.url = f"s3://{BUCKET}"

    def handle_error(self, request, address):
        """Clients hang up on replies that they no longer want."""


@contextlib.contextmanager
def serving(folder, protocol="http"):
    with Server(folder, protocol) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
