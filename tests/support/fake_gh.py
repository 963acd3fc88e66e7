"""A fake `gh api` for the comments of pull request 7. Its state is the JSON file named by FAKE_GH_STATE."""

import argparse
import json
import os
import sys
from pathlib import Path

ISSUES_URL = "http://127.0.0.1/repos/owner/name/issues"
PAGE_SIZE = 100


def run_command():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["api"])
    parser.add_argument("url")
    parser.add_argument("--method", default="GET")
    parser.add_argument("--input", type=Path)
    parser.add_argument("--paginate", action="store_true")
    arguments = parser.parse_args()
    state_path = Path(os.environ["FAKE_GH_STATE"])
    state = json.loads(state_path.read_bytes())
    comments = state["comments"]
    if error := state["errors"].get(arguments.method):
        sys.exit(f"gh: {error}")
    match arguments.method, arguments.url.removeprefix(ISSUES_URL).partition("?")[0].split("/"):
        case "GET", ["", "7", "comments"]:
            for start in range(0, len(comments) + 1 if arguments.paginate else 1, PAGE_SIZE):
                print(json.dumps(comments[start : start + PAGE_SIZE]), end="")
            return
        case "POST", ["", "7", "comments"]:
            comment = {"id": len(comments), "user": {"login": "github-actions[bot]"}}
            comments.append(comment)
        case "PATCH", ["", "comments", comment_id]:
            comment = comments[int(comment_id)]
        case _:
            sys.exit("gh: Not Found (HTTP 404)")
    comment["body"] = json.loads(arguments.input.read_bytes())["body"]
    state_path.write_text(json.dumps(state))
    print(json.dumps(comment, indent=2))


if __name__ == "__main__":
    run_command()
