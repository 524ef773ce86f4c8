"""
A runtime for `inksift bench --runtime`: llama.cpp's server on the loopback interface.

The arguments are its command line, as in `llama-server -m model.gguf --mmproj encoder.gguf`.
"""

import base64
import contextlib
import io
import json
import socket
import subprocess
import sys
import time
import urllib.request

from PIL import Image

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(path, body=None):
    content = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", content, {"Content-Type": "application/json"})
    with direct.open(request) as response:
        return json.load(response)


def as_url(path):
    # The server cannot read WebP. A bitmap costs the least to write and to read.
    Image.open(path).convert("RGB").save(bitmap := io.BytesIO(), "BMP")
    return "data:image/bmp;base64," + base64.b64encode(bitmap.getvalue()).decode()


server = subprocess.Popen([*sys.argv[1:], "--host", "127.0.0.1", "--port", str(port)], stdin=subprocess.DEVNULL)
try:
    while server.poll() is None:
        with contextlib.suppress(OSError):
            call("health")
            break
        time.sleep(0.1)
    for request in map(json.loads, sys.stdin):
        page = {"type": "image_url", "image_url": {"url": as_url(request["image"])}}
        chat = [{"role": "user", "content": [page, {"type": "text", "text": request["prompt"]}]}]
        settings = {"temperature": 0, "max_tokens": request["max_new_tokens"], "cache_prompt": False}
        reply = call("v1/chat/completions", {"messages": chat} | settings)
        print(json.dumps({"answer": reply["choices"][0]["message"]["content"]}), flush=True)
finally:
    server.terminate()
