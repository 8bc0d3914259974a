#!/usr/bin/env python3
"""Sends a signed comment to a running router, as GitHub or Gitea would. Needs nothing but Python.

Example: examples/send-comment.py octo/repo 15 "Hello" --author octo --secret-file ~/.config/router/github.secret
"""

import argparse
import hmac
import json
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path


def comment(repo, number, author, text):
    user, now = {"login": author}, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {
        "action": "created",
        "repository": {"full_name": repo},
        "issue": {"number": number},
        # The id tells one comment from another: the router drops one that it has had before.
        "comment": {"id": time.time_ns() // 1000, "body": text, "user": user, "created_at": now, "updated_at": now},
        "sender": user,
    }


def send(url, secret, payload):
    body = json.dumps(payload).encode()
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "issue_comment",
        "X-Hub-Signature-256": f"sha256={signature}",
        "X-Gitea-Event": "issue_comment",
        "X-Gitea-Signature": signature,
    }
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=10) as answer:
        print(answer.status, answer.read().decode().strip())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repo")
    parser.add_argument("number", type=int)
    parser.add_argument("text")
    parser.add_argument("--author", required=True, help="a login in `allow`")
    parser.add_argument("--secret-file", required=True, type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8787/webhooks/github", help="default: %(default)s")
    args = parser.parse_args()
    try:
        secret = args.secret_file.read_text(encoding="utf-8-sig").strip().partition("\n")[0].strip()
        send(args.url, secret, comment(args.repo, args.number, args.author, args.text))
    except urllib.error.HTTPError as refusal:
        sys.exit(f"{refusal.code} {refusal.read().decode().strip()}")
    except (OSError, ValueError) as error:
        sys.exit(f"not sent: {error}")


if __name__ == "__main__":
    main()
