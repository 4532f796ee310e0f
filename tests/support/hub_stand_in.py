"""A loopback stand-in for the Hugging Face Hub: enough to push models and Spaces, and to load them back.

with HubStandIn() as hub:
    subprocess.run(command, env=hub.environment(tmp_path))  # or hub.use_in_process(monkeypatch, tmp_path)
    assert "config.json" in hub.repos["tester/name"].files
"""

import base64
import hashlib
import json
import os
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER, ORGANISATION = "tester", "test-lab"
TOKEN, READ_TOKEN = "hf_made_up_for_writing", "hf_made_up_for_reading"
ROLES = {TOKEN: "write", READ_TOKEN: "read"}
REPO = r"([^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool = True
    branches: dict = field(default_factory=lambda: {"main": {}})
    messages: list = field(default_factory=list)

    @property
    def files(self):
        return self.branches["main"]

    def sha(self, branch):
        return hashlib.sha1(repr(sorted(self.branches[branch].items())).encode()).hexdigest()

    def branch(self, revision):
        for name in self.branches:
            if revision in (name, self.sha(name)):
                return name
        raise Refusal(404, "RevisionNotFound")


class Refusal(Exception):
    def __init__(self, status, code="", **body):
        self.reply = status, {"error": code or "Refused", **body}, {"X-Error-Code": code}


class HubStandIn:
    """`repos` maps `owner/name`, or `spaces/owner/name`, to a Repo. `failures` maps part of a URL path to a status."""

    def __init__(self):
        self.repos, self.failures, self.requests, self._blobs = {}, {}, [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def environment(self, home, token=TOKEN):
        """For a subprocess: this Hub, empty caches under `home`, and no other token or proxy."""
        ignored = re.compile(r"HF_|HUGGING|TRANSFORMERS_|.*_PROXY$", re.IGNORECASE)
        return {
            **{name: value for name, value in os.environ.items() if not ignored.match(name)},
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home / "hf_home"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            **({"HF_TOKEN": token} if token else {}),
        }

    def use_in_process(self, monkeypatch, home, token=TOKEN):
        """Send this process's uploads here. Downloads need a subprocess: libraries read the endpoint on import."""
        from huggingface_hub import constants

        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "no_token"))
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        monkeypatch.setenv("HF_TOKEN", token or "")

    def answer(self, method, path, role, body):
        self.requests.append((method, path))
        for part, status in self.failures.items():
            if part in path:
                raise Refusal(status)
        if method == "POST" and role != "write" and "validate-yaml" not in path:
            raise Refusal(403 if role else 401)
        routes = [
            ("GET", "/api/whoami-v2", self._whoami),
            ("POST", "/api/repos/create", self._create),
            ("POST", "/api/validate-yaml", lambda *_: {"errors": [], "warnings": []}),
            ("POST", rf"/api/(models|spaces)/{REPO}/preupload/(.+)", self._preupload),
            ("POST", rf"/api/(models|spaces)/{REPO}/commit/(.+)", self._commit),
            ("POST", rf"/api/(models)/{REPO}/branch/(.+)", self._create_branch),
            ("POST", r"/.+\.git/info/lfs/objects/batch", self._lfs_batch),
            ("PUT", "/lfs/(.+)", self._lfs_upload),
            ("GET", rf"/api/(models|spaces)/{REPO}(?:/revision/(.+))?", self._info),
            ("GET", rf"/api/(models|spaces)/{REPO}/tree/([^/]+)/?(.*)", self._tree),
            ("GET", rf"/(?:(spaces)/)?{REPO}/resolve/([^/]+)/(.+)", self._download),
        ]
        for verb, pattern, route in routes:
            if verb == method.replace("HEAD", "GET") and (match := re.fullmatch(pattern, path)):
                reply = route(role, body, *(part and unquote(part) for part in match.groups()))
                return reply if isinstance(reply, tuple) else (200, reply, {})
        raise Refusal(404)

    def _open(self, role, kind, repo_id, revision):
        repo = self.repos.get(f"spaces/{repo_id}" if kind == "spaces" else repo_id)
        if repo is None or (repo.private and not role):
            raise Refusal(404 if role else 401, "RepoNotFound")
        branch = repo.branch(revision or "main")
        return repo, repo.branches[branch], repo.sha(branch)

    def _whoami(self, role, _):
        if not role:
            raise Refusal(401)
        orgs = [{"name": ORGANISATION, "roleInOrg": "write"}]
        return {"type": "user", "name": USER, "orgs": orgs, "auth": {"accessToken": {"role": role}}}

    def _create(self, _, body):
        request = json.loads(body)
        if request.get("type") == "space" and request.get("sdk") != "static":
            raise Refusal(402)  # As for a free account.
        key = (
            f"{'spaces/' if request.get('type') == 'space' else ''}{request['organization'] or USER}/{request['name']}"
        )
        if key in self.repos:
            raise Refusal(409, url=f"{self.url}/{key}")
        self.repos[key] = Repo(private=request.get("visibility") == "private" or bool(request.get("private")))
        return {"url": f"{self.url}/{key}"}

    def _create_branch(self, role, _, kind, repo_id, branch):
        repo, files, _ = self._open(role, kind, repo_id, "main")
        if branch in repo.branches:
            raise Refusal(409)
        repo.branches[branch] = dict(files)
        return {}

    def _preupload(self, role, body, *where):
        self._open(role, *where)
        paths = [file["path"] for file in json.loads(body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def _lfs_batch(self, _, body):
        blobs = json.loads(body)["objects"]
        return {"objects": [{**b, "actions": {"upload": {"href": f"{self.url}/lfs/{b['oid']}"}}} for b in blobs]}

    def _lfs_upload(self, _, body, oid):
        self._blobs[oid] = body
        return {}

    def _commit(self, role, body, kind, repo_id, revision):
        repo, files, _ = self._open(role, kind, repo_id, revision)
        for line in map(json.loads, body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header":
                repo.messages.append(value["summary"])
            elif key == "deletedFile":
                del files[value["path"]]
            else:
                files[value["path"]] = (
                    self._blobs[value["oid"]] if key == "lfsFile" else base64.b64decode(value["content"])
                )
        sha, prefix = repo.sha(revision), "spaces/" if kind == "spaces" else ""
        return {"commitUrl": f"{self.url}/{prefix}{repo_id}/commit/{sha}", "commitOid": sha}

    def _info(self, role, _, kind, repo_id, revision):
        repo, files, sha = self._open(role, kind, repo_id, revision)
        return {"id": repo_id, "sha": sha, "private": repo.private, "siblings": [{"rfilename": name} for name in files]}

    def _tree(self, role, _, kind, repo_id, revision, folder):
        if folder:
            raise Refusal(404, "EntryNotFound")
        _, files, _ = self._open(role, kind, repo_id, revision)
        return [
            {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for name, content in files.items()
        ]

    def _download(self, role, _, kind, repo_id, revision, name):
        _, files, sha = self._open(role, kind, repo_id, revision)
        if name not in files:
            raise Refusal(404, "EntryNotFound")
        return 200, files[name], {"ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"', "X-Repo-Commit": sha}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        role = ROLES.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
        try:
            status, content, headers = self.server.hub.answer(self.command, urlsplit(self.path).path, role, body)
        except Refusal as refusal:
            status, content, headers = refusal.reply
        if not isinstance(content, bytes):
            content, headers = json.dumps(content).encode(), {**headers, "Content-Type": "application/json"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass
