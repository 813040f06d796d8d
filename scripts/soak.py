#!/usr/bin/env python3
"""Keeps `troth serve` busy, and prints what it holds every five minutes: soak.py TROTH MINUTES

A webhook, a poll and a schedule start runs of a sandboxed script agent in worktrees, while
console pages are fetched as an open browser fetches them. Each line is taken after a pause.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

WORKFLOW = """
workflow: soak
inputs: { n: { type: integer, default: 0 } }
outputs: [n]
workspace: worktree
concurrency: 2
schedule: { cron: "*/20 * * * * *" }
triggers:
  - { webhook: { name: in, secret: HOOK, scheme: gitlab }, inputs: { n: "${{ event.n }}" } }
  - { poll: { call: clock, every: 15s }, key: "${{ event }}" }
activities:
  main:
    steps:
      - { id: work, agent: Look around., tools: [clock], sandbox: workspace }
      - { id: pause, wait: 1s }
"""
PROJECT = """
secrets: { HOOK: { env: HOOK } }
agents: { default: { command: [sh, -c, "troth call clock >&2 && echo {}"] } }
capabilities: { clock: { class: read, command: [date, "+[%s]"] } }
"""
QUIET = 8


def held(process: int) -> str:
    proc = Path(f"/proc/{process}")
    status = dict(
        line.split(":", 1) for line in (proc / "status").read_text().splitlines()
    )
    children = sum(
        len(each.read_text().split()) for each in proc.glob("task/*/children")
    )
    memory, data = (int(status[key].split()[0]) // 1000 for key in ["VmRSS", "RssAnon"])
    threads, files = int(status["Threads"]), len(os.listdir(proc / "fd"))
    return f"{memory} MB ({data} of data), {threads} threads, {files} files, {children} children"


def fetch(url: str, headers: dict[str, str], body: bytes | None = None) -> None:
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        response.read()


def soak(minutes: int) -> None:
    def troth(*args: str) -> str:
        return subprocess.check_output(["troth", "--json", *args], text=True)

    bearer = {
        "Authorization": f"Bearer {json.loads(troth('token', 'create', 'soak'))['token']}"
    }
    serve = ["troth", "serve", "--listen", "127.0.0.1:0", "--json"]
    server = subprocess.Popen(
        serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    assert server.stdout
    url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
    watching = threading.Event()

    def watch(page: str) -> None:
        while watching.wait():
            fetch(url + page, bearer)
            time.sleep(1)

    for page in ["/", "/inbox", "/runs", "/workflows/soak"]:
        threading.Thread(target=watch, args=[page], daemon=True).start()
    began = time.monotonic()
    try:
        for minute in range(5, minutes + 1, 5):
            watching.set()
            # Both ends of the pause fall between the schedule's slots.
            while time.monotonic() - began < minute * 60 or time.time() % 20 > 4:
                event = json.dumps({"n": int(time.time())}).encode()
                fetch(f"{url}/hooks/in", {"X-Gitlab-Token": os.environ["HOOK"]}, event)
                time.sleep(3)
            watching.clear()
            time.sleep(QUIET)
            statuses = [run["status"] for run in json.loads(troth("runs"))["runs"]]
            counts = {status: statuses.count(status) for status in set(statuses)}
            print(f"{minute} min: {held(server.pid)}; runs: {counts}", flush=True)
    finally:
        watching.clear()
        server.terminate()
        server.wait()


def main() -> None:
    binaries = Path(sys.argv[1]).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PATH=f"{binaries}:{os.environ['PATH']}", HOOK="a-soak-secret")
        os.environ["TROTH_HOME"] = f"{folder}/home"
        os.mkdir(f"{folder}/project")
        os.chdir(f"{folder}/project")
        Path("soak.troth.yaml").write_text(WORKFLOW)
        Path("troth.yaml").write_text(PROJECT)
        commit = "git -c user.name=soak -c user.email=soak@example.org commit -qm first"
        subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)
        soak(int(sys.argv[2]))


if __name__ == "__main__":
    main()
