"""The worker's side of the pipe: `python serve.py HANDLER.py`.

Each line of standard input is a JSON request for the handler file's `handle` function. This file
uses only the standard library, since the worker may be a Python that does not have boxlab.
"""

import json
import os
import runpy
import sys
import traceback

REPLY_MARK = "\x1eboxlab:"  # a runtime such as Julia may print before we take over the output


def serve(handler_file: str) -> None:
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    handle = runpy.run_path(handler_file)["handle"]
    for line in sys.stdin:
        try:
            reply = json.dumps({"result": handle(json.loads(line))})
        except Exception as error:  # noqa: BLE001  (the parent decides what a failure costs)
            traceback.print_exc()
            reply = json.dumps({"error": f"{type(error).__name__}: {error}"})
        replies.write(f"\n{REPLY_MARK}{reply}\n")
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
