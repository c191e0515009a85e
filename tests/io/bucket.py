"""A mock of Cloud Storage's JSON API on loopback, for the real gcsfs, Orbax and TensorStore."""

import email
import functools
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from etils import epath

from hyperspace_jax.io import locks


class Bucket(ThreadingHTTPServer):
    """What is put into `objects` directly is another host's work.

    `fault(method, name)` may give a status to answer with. `downloads` lists what has been read.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.lock = f"127.0.0.1:{self.server_port}", threading.Lock()
        self.clock = itertools.count(2)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def clear(self):
        self.objects, self.generations, self.uploads, self.downloads = {}, {}, {}, []
        self.fault = lambda method, name: None

    def upload(self, source, name):
        for path in [source, *source.rglob("*")]:
            if path.is_file():
                key = "/".join(["bucket", name, *path.relative_to(source).parts])
                self.objects[key] = path.read_bytes()
        epath.backend.fsspec_backend.fs("gs://bucket").invalidate_cache()
        return f"gs://bucket/{name}"

    def generation(self, name):
        key = f"bucket/{name}"
        return str(self.generations.get(key, 1) if key in self.objects else 0)

    def described(self, name):
        time = "2026-01-01T00:00:00.000Z"
        size, generation = str(len(self.objects[f"bucket/{name}"])), self.generation(name)
        found = {"kind": "storage#object", "bucket": "bucket", "name": name, "size": size}
        return found | {"generation": generation, "updated": time, "timeCreated": time}

    def stored(self, name, content):
        self.objects[f"bucket/{name}"] = content
        self.generations[f"bucket/{name}"] = next(self.clock)
        return 200, self.described(name)

    def listed(self, prefix="", delimiter="", **_):
        names = sorted(key[7:] for key in self.objects if key[7:].startswith(prefix))
        below = {name for name in names if delimiter and delimiter in name[len(prefix) :]}
        folders = {name[: name.index(delimiter, len(prefix)) + 1] for name in below}
        items = [self.described(name) for name in names if name not in below]
        return 200, {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, *more = self.answer(body)
        if content is None:
            error = {"error": {"code": status, "message": self.responses[status][0]}}
            content = error if status >= 400 else b""
        headers = {"Content-Type": "application/json"} if isinstance(content, dict) else {}
        content = json.dumps(content).encode() if headers else content
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)} | dict(*more)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def answer(self, body):
        bucket, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        _, is_ours, rest = url.path.partition("/b/bucket")
        name = unquote(rest.removeprefix("/o").removeprefix("/")) or query.get("name", "")
        if (kind := query.get("uploadType")) == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
            about = email.message_from_bytes(head + body).get_payload(0).get_payload()
            name, body = json.loads(about)["name"], body.split(b"\n\n", 2)[2].rpartition(b"\n--")[0]
        elif kind == "resumable":
            name = name or json.loads(body)["name"]
        if status := bucket.fault(self.command, name) or (not is_ours and 404):
            return status, None
        if query.get("ifGenerationMatch", now := bucket.generation(name)) != now:
            return 412, None
        if kind == "resumable":
            bucket.uploads[name] = b""
            return 200, b"", {"Location": f"http://{bucket.address}/parts/b/bucket/o?name={name}"}
        if url.path.startswith("/parts"):
            bucket.uploads[name] += body
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(bucket.uploads[name]) - 1}"}
            return bucket.stored(name, bucket.uploads.pop(name))
        if kind:
            return bucket.stored(name, body)
        if not name:
            return bucket.listed(**query) if rest.strip("/") else (200, {"name": "bucket"})
        if f"bucket/{name}" not in bucket.objects:
            return 404, None
        if self.command == "DELETE":
            del bucket.objects[f"bucket/{name}"]
            return 204, None
        if query.get("ifGenerationNotMatch") == now:
            return 304, None
        return self.content(name) if query.get("alt") == "media" else (200, bucket.described(name))

    def content(self, name):
        whole = self.server.objects[f"bucket/{name}"]
        headers = {"x-goog-generation": self.server.generation(name)}
        self.server.downloads.append(name)
        if not (span := self.headers.get("Range")):
            return 200, whole, headers
        first, last = span.removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(whole) - int(last), 0)
        part = whole[start : int(last) + 1 if first and last else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(whole)}"
        return (206, part, headers) if part else (416, None)

    def log_message(self, *_):
        pass


_served = functools.cache(Bucket)  # TensorStore reads its address once in a process.


def installed(monkeypatch):
    """Points every client at the mock, with its search for credentials, so none asks Google."""
    bucket = _served()
    bucket.clear()
    settings = {
        **dict.fromkeys(
            ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{bucket.address}"
        ),
        **{f"GCE_METADATA_{part}": bucket.address for part in ("HOST", "ROOT", "IP")},
        "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "mock",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "EPATH_USE_TF": "0",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.1)
    epath.backend.fsspec_backend.fs("gs://bucket").invalidate_cache()
    return bucket
