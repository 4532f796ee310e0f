"""The real Hub client against a stand-in on the loopback interface."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import datasets
import pytest
from domain_files import noise

COMMIT = "a" * 40
CLIENT = """
import json, datasets
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

datasets.config.USE_PARQUET_EXPORT = False  # It would ask a second host.

def outcome(spec):
    try:
        domain = load_domain(spec)
    except FairDAError as error:
        return str(error)
    rows = ImageRows(domain)
    return [rows.paths, rows.open(0).size, domain.features["label"].names, domain["label"][:]]

outcomes = {spec: outcome(spec) for spec in ("zoo/pets", "zoo/pets:test", "zoo/pets:tset", "zoo/absent")}
datasets.config.HF_HUB_OFFLINE = True
outcomes |= {f"offline {spec}": outcome(spec) for spec in ("zoo/pets", "zoo/other", "office-home:Art")}
print(json.dumps(outcomes))
"""


def parquet(names):
    cells = [{"bytes": noise(name), "path": "1.jpg"} for name in names]
    buffer = io.BytesIO()
    datasets.Dataset.from_dict({"img": cells, "species": names}).cast_column("img", datasets.Image()).to_parquet(buffer)
    return buffer.getvalue()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        if "/zoo/pets" not in path:
            return self.reply(b"", 404, "RepoNotFound")
        if "/resolve/" in path:
            name = path.rpartition("/")[2]
            return self.reply(files[name]) if name in files else self.reply(b"", 404, "EntryNotFound")
        listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files]
        if path.endswith(f"/tree/{COMMIT}"):
            return self.reply(json.dumps(listing).encode())
        if "/tree/" in path:
            return self.reply(b"", 404, "EntryNotFound")
        return self.reply(json.dumps({"id": "zoo/pets", "sha": COMMIT}).encode())

    do_HEAD = do_GET

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(b"[]")

    def reply(self, content, status=200, error=""):
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            "README.md": b"Pets",
            "train.parquet": parquet(["dog", "cat"]),
            "test.parquet": parquet(["owl"]),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path_factory.mktemp("home")),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", CLIENT]
        client = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        server.shutdown()
    assert client.returncode == 0, client.stderr
    return json.loads(client.stdout)


def test_a_hub_dataset_loads_and_then_works_offline(outcomes):
    expected = [["pets/train/row-0/1.jpg", "pets/train/row-1/1.jpg"], [8, 8], ["cat", "dog"], [1, 0]]
    assert outcomes["zoo/pets"] == outcomes["offline zoo/pets"] == expected


def test_a_split_can_be_named(outcomes):
    assert outcomes["zoo/pets:test"][2] == ["owl"]
    assert "Did you mean 'test'" in outcomes["zoo/pets:tset"]


def test_an_absent_dataset_says_so(outcomes):
    assert "neither a local path nor a Hub dataset" in outcomes["zoo/absent"]


@pytest.mark.parametrize("spec", ["zoo/other", "office-home:Art"])
def test_no_network_and_a_cold_cache_says_so(outcomes, spec):
    assert "not in the cache, and the Hub cannot be reached" in outcomes[f"offline {spec}"]
