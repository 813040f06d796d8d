"""Pull requests and comments, on GitHub or Gitea: forge.py push|propose|comment < JSON

FORGE_API is the repository's address in the API, and FORGE_TOKEN may write its issues
and pull requests. The push uses git's own credentials for `origin`.
"""

import itertools
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

BASE = "main"
PAGE = 50


def api(path: str, body: dict[str, Any] | None = None) -> Any:
    request = urllib.request.Request(
        os.environ["FORGE_API"].rstrip("/") + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
    )
    token = os.environ["FORGE_TOKEN"]
    request.add_unredirected_header("Authorization", f"token {token}")
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"{path} gave {error.code}: {error.read(500)!r}")


def listed(path: str) -> Iterator[Any]:
    previous = None
    for number in itertools.count(1):
        page = api(f"{path}?page={number}&per_page={PAGE}&limit={PAGE}")
        # Gitea gives all of an issue's comments, whichever page is asked for.
        if not page or page == previous:
            return
        yield from page
        previous = page


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], text=True).strip()


def quoted(text: str) -> str:
    """As a code block, so that it mentions nobody and closes no issue."""
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}\n{text.strip()[:30_000]}\n{fence}"


def push() -> dict[str, str]:
    branch = git("branch", "--show-current")
    if not git("diff", "--name-only", f"origin/{BASE}...HEAD"):
        sys.exit("the agent changed nothing")
    git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
    return {"branch": branch}


def propose(issue: int, branch: str, title: str, summary: str, receipt: str) -> Any:
    for pull in listed("/pulls"):
        is_ours = (pull["head"]["repo"] or {}).get("id") == pull["base"]["repo"]["id"]
        if is_ours and pull["head"]["ref"] == branch:
            return pull
    text = f"Fixes #{issue}. The agent says:\n\n{quoted(summary)}\n\n{receipt}"
    return api("/pulls", {"head": branch, "base": BASE, "title": title, "body": text})


def comment(issue: int, body: str) -> Any:
    path = f"/issues/{issue}/comments"
    mark = f"<!-- troth {os.environ['TROTH_IDEMPOTENCY_KEY']} -->"
    for earlier in listed(path):
        if mark in earlier["body"]:
            return earlier
    text = f"Troth opened no pull request for this.\n\n{quoted(body)}\n\n{mark}"
    return api(path, {"body": text})


if __name__ == "__main__":
    given = json.load(sys.stdin)
    if sys.argv[1] == "push":
        print(json.dumps(push()))
    else:
        made = propose(**given) if sys.argv[1] == "propose" else comment(**given)
        print(json.dumps({"url": made["html_url"]}))
