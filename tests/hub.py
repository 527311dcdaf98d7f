"""A mock of the Hugging Face Hub on loopback."""

import base64
import hashlib
import importlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

TOKEN = "hf_of_the_test"


def key(is_dataset, name):
    """A model and a dataset of one name are two repositories."""
    return name if is_dataset else f"models/{name}"


class HubHandler(BaseHTTPRequestHandler):
    """The routes of the Hub that its client uses here. Large files go through LFS, as they do there."""

    def log_message(self, *arguments):
        pass

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer, *more = self.route(unquote(urlsplit(self.path).path), body)
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(more[0] if more else {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def route(self, path, body):
        hub, allowed = self.server, self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path.startswith("/lfs/"):
            hub.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if path == "/api/validate-yaml":
            return 200, {}
        if self.command == "POST" and not allowed:
            return 401, {"error": "Invalid credentials"}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = key(asked.get("type") == "dataset", f"{asked['organization']}/{asked['name']}")
            private = asked.get("private", False) or asked.get("visibility") == "private"
            hub.repositories.setdefault(name, {"private": private, "files": {}})
            return 200, {"url": f"{hub.url}/{name.removeprefix('models/')}"}
        if path == "/api/datasets":
            return 200, [{"id": name} for name in hub.repositories]
        found = re.fullmatch(
            r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/.]+)(?:\.git)?/?([^/]*)/?[^/]*/?(.*)", path
        )
        repository = found and hub.repositories.get(key("/datasets/" in path, found[1]))
        if not repository or (repository["private"] and not allowed):
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        return self.within(repository, *found.groups(), body)

    def within(self, repository, name, verb, file, body):
        files = repository["files"]
        head = hashlib.sha1(repr(files).encode()).hexdigest()
        if verb == "resolve":
            if file not in files:
                return 404, {}, {"X-Error-Code": "EntryNotFound"}
            return 200, files[file], {"ETag": hashlib.sha1(files[file]).hexdigest(), "X-Repo-Commit": head}
        if verb == "tree":
            return 200, [
                {"type": "file", "path": path, "size": len(files[path]), "oid": head} for path in files
            ]
        if verb == "preupload":
            modes = {
                e["path"]: "lfs" if e["path"].endswith((".hdf5", ".safetensors")) else "regular"
                for e in json.loads(body)["files"]
            }
            return 200, {
                "files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
            }
        if verb == "info":
            upload = {"upload": {"href": f"{self.server.url}/lfs/"}}
            return 200, {"objects": [entry | {"actions": upload} for entry in json.loads(body)["objects"]]}
        if verb == "commit":
            for entry in (
                line["value"] for line in map(json.loads, body.splitlines()) if line["key"] != "header"
            ):
                stored = self.server.blobs.get(entry.get("oid"))
                files[entry["path"]] = stored or base64.b64decode(entry["content"])
            return 200, {"commitUrl": f"{self.server.url}/datasets/{name}/commit/{head}", "commitOid": head}
        siblings = [{"rfilename": path} for path in files]
        return 200, {"id": name, "sha": head, "private": repository["private"], "siblings": siblings}


@contextmanager
def mock_hub(home):
    """Points the real client at the mock for the block, and gives the mock's repositories."""
    constants = importlib.import_module("huggingface_hub.constants")
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server, pytest.MonkeyPatch.context() as patch:
        server.repositories, server.blobs, server.url = {}, {}, f"http://127.0.0.1:{server.server_port}"
        settings = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "no_proxy": "*"}
        settings |= {f"HF_HUB_DISABLE_{name}": 1 for name in ("XET", "TELEMETRY", "PROGRESS_BARS")}
        for name, value in (settings | {"HF_HUB_OFFLINE": 0, "HF_HUB_CACHE": home / "hub"}).items():
            patch.setenv(name, str(value))
        assert server.url == importlib.reload(constants).ENDPOINT
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.repositories
        server.shutdown()
    importlib.reload(constants)
