"""
Loads `inksift serve` on the loopback address, with a tiny random model: `python -m benchmarks.service`.

Every tenth file is bad. Each reply is compared with that of the pipeline alone, which is also timed.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import torch

import inksift
from tests.tiny_models import draw_page, save_idefics3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--requests", type=int, default=1000)
parser.add_argument("--clients", type=int, default=16)
options = parser.parse_args()


def upload(number):
    draw_page(seed=number % 50).save(content := io.BytesIO(), "PNG")
    return content.getvalue()[: 40 if number % 10 == 9 else None], f"What is item {number}?"


def alone(request):
    try:
        return qa(*request)
    except (OSError, ValueError):
        return None


def served(request):
    reply = client.post(url, files={"file": ("page.png", request[0])}, data={"question": request[1]})
    return reply.status_code, reply.json() if reply.is_success else None, process.memory_info().rss / 1e6


def essence(result):
    return result and (result[0]["answer"], f"{result[0]['score']:.3g}")


requests = [upload(number) for number in range(options.requests)]
with tempfile.TemporaryDirectory() as folder:
    torch.manual_seed(0)
    save_idefics3(model := Path(folder, "model"))
    qa = inksift.pipeline(model, dtype="float32", max_new_tokens=8)
    alone(requests[0])
    start = time.perf_counter()
    expected, own_seconds = list(map(alone, requests)), time.perf_counter() - start
    command = [sys.executable, "-m", "inksift", "serve", "--model", model, "--dtype", "float32", "--port", "0"]
    with subprocess.Popen([*command, "--max-new-tokens", "8"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url, process = server.stdout.readline().split()[-1] + "/ask", psutil.Process(server.pid)
            with httpx.Client(timeout=120) as client, ThreadPoolExecutor(options.clients) as clients:
                served(requests[0])
                start = time.perf_counter()
                statuses, results, memory = zip(*clients.map(served, requests), strict=True)
                seconds = time.perf_counter() - start
        finally:
            server.terminate()
print(f"Statuses: {dict(Counter(statuses))}")
print(f"Replies that differ: {sum(essence(a) != essence(b) for a, b in zip(expected, results, strict=True))}")
print(f"Seconds: {seconds:.1f} against {own_seconds:.1f} alone, {seconds / own_seconds - 1:+.0%}")
print("MB after each fifth:", *(f"{each:.0f}" for each in memory[len(memory) // 5 - 1 :: len(memory) // 5]))
