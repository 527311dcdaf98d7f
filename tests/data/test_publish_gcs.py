import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import minari
import numpy as np
import pytest

pytest.importorskip("google.cloud.storage")
ID = "lab/walks-v0"


class BucketHandler(BaseHTTPRequestHandler):
    """The routes of Cloud Storage's JSON interface that its client uses here."""

    def log_message(self, *arguments):
        pass

    def answer(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        boundary = re.search('boundary="(.*)"', self.headers["Content-Type"])[1].encode()
        metadata, data = (part.partition(b"\r\n\r\n")[2][:-2] for part in body.split(b"--" + boundary)[1:3])
        self.server.objects[json.loads(metadata)["name"]] = data
        self.answer(200, metadata)

    def do_GET(self):
        address, objects = urlsplit(self.path), self.server.objects
        rest, query = unquote(address.path).partition("/b/mine")[2], parse_qs(address.query)
        if rest == "":
            self.answer(200, {"iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}}})
        elif rest == "/iam":
            self.answer(
                200, {"bindings": [{"role": "roles/storage.objectViewer", "members": self.server.readers}]}
            )
        elif rest == "/o":
            names = [name for name in objects if name.startswith(query.get("prefix", [""])[0])]
            self.answer(200, {"items": [{"name": name, "size": len(objects[name])} for name in names]})
        elif rest[3:] in objects:
            self.answer(200, objects[rest[3:]] if query.get("alt") == ["media"] else {"name": rest[3:]})
        else:
            self.answer(404, {})


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), BucketHandler) as server:
        server.objects, server.readers = {}, []
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_bucket_round_trip(run, refused, walks, bucket, monkeypatch, tmp_path):
    bucket.readers = ["allUsers"]
    assert "is public" in refused("publish", ID, "--to", "gcp://mine")
    assert not bucket.objects
    bucket.readers = []
    run("publish", ID, "--to", "gcp://mine")
    assert list(bucket.objects)[-1] == f"{ID}/data/metadata.json"
    assert "already holds" in refused("publish", ID, "--to", "gcp://mine")
    run("pull", ID, "--from", "gcp://mine", "--new-id", "lab/back-v0")
    np.testing.assert_array_equal(minari.load_dataset("lab/back-v0")[5].observations, walks[5])
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("MINARI_REMOTE", "gcp://mine")
    assert minari.load_dataset(ID, download=True).total_episodes == 40
