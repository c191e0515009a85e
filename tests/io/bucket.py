"""A gs:// bucket in memory, whose client keeps its listings as gcsfs does."""

from etils import epath
from fsspec import AbstractFileSystem
from fsspec.implementations.memory import MemoryFile

from hyperspace_jax.io import locks


class Bucket(AbstractFileSystem):
    """What is put into `objects` directly is another host's work."""

    protocol, cachable = "gs", False

    def __init__(self):
        super().__init__()
        self.objects = {}

    def ls(self, path, detail=True, **_):
        if (path := self._strip_protocol(path)) not in self.dircache:
            found = {}
            for key, content in list(self.objects.items()):
                name, is_folder, _ = key.removeprefix(f"{path}/").partition("/")
                if key.startswith(f"{path}/"):
                    kind = "directory" if is_folder else "file"
                    found[name] = {"name": f"{path}/{name}", "type": kind, "size": len(content)}
            self.dircache[path] = list(found.values())
        return [entry if detail else entry["name"] for entry in self.dircache[path]]

    def invalidate_cache(self, path=None):
        path = self._strip_protocol(path)
        while path:
            self.dircache.pop(path, None)
            path = path.rpartition("/")[0]

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            self.info(path)
            return MemoryFile(self, path, self.objects[path])
        assert mode == "wb"
        return Upload(self, path)

    def _rm(self, path):
        if self.objects.pop(self._strip_protocol(path), None) is None:
            raise FileNotFoundError(path)
        self.invalidate_cache(path)

    def upload(self, source, name):
        for path in [source, *source.rglob("*")]:
            if path.is_file():
                key = "/".join(["bucket", name, *path.relative_to(source).parts])
                self.objects[key] = path.read_bytes()
        self.dircache.clear()
        return f"gs://bucket/{name}"


class Upload(MemoryFile):
    def __exit__(self, *_):
        self.close()

    def close(self):
        self.fs.objects[self.path] = self.getvalue()
        self.fs.invalidate_cache(self.path)


def installed(monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda name: bucket)
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.1)
    return bucket
