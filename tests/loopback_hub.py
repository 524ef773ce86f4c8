"""Enough of the Hub's API for pushing a model and loading it back."""

import base64
import hashlib
import http.server
import json
import re
import urllib.parse

COMMIT = "0" * 40


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.requests = {}, {}, []


class _Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            status = 409 if repo in hub.files else 200
            hub.files.setdefault(repo, {})
            hub.private.setdefault(repo, bool(request.get("private")) or request.get("visibility") == "private")
            self.reply({"url": f"{hub.url}/{repo}"}, status)
        elif "/preupload/" in self.path:
            files = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            self.reply({"files": files})
        elif match := re.match(r"/api/models/(.+)/commit/", self.path):
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files[match[1]] |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            self.reply({"commitUrl": f"{hub.url}/{match[1]}/commit/{COMMIT}", "commitOid": COMMIT})
        else:
            self.reply({})

    def do_GET(self):
        path = urllib.parse.urlparse(self.path).path.removeprefix("/api/models")
        repo, route = re.match(r"/([^/]*/?[^/]*)(.*)", path).groups()
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if repo.endswith("/gated"):
            self.reply({}, 403, X_Error_Code="GatedRepo")
        elif (files := self.server.files.get(repo)) is None:
            self.reply({}, 404, X_Error_Code="RepoNotFound")
        elif not route or route.startswith("/revision/"):
            siblings = [{"rfilename": name} for name in files]
            self.reply(
                {"id": repo, "sha": COMMIT, "private": self.server.private.get(repo), "tags": [], "siblings": siblings}
            )
        elif re.fullmatch(r"/tree/\w+", route):
            self.reply([{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files])
        elif (content := files.get(re.sub(r"^/resolve/\w+/", "", route))) is not None:
            self.reply(content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=COMMIT)
        else:
            self.reply({}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
