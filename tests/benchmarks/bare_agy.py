"""An agy that costs next to nothing and runs no hooks, so that what is timed is agyd.

It answers at once or, asked to `stream`, sends twenty deltas a second until it is ended. Asked to `flood N`, it
first reports N megabytes of commands' output. It takes START_SECONDS to start.
"""

import itertools
import json
import os
import re
import sys
import time

CONVERSATION = os.environ.get("AGYD_NAME")


def emit(event, **payload):
    print(json.dumps({"event": event, "conversation_id": CONVERSATION, event: payload}), flush=True)


def say(index, state):
    emit("step_update", step_index=index, state=state, step_type="agent_response", text_delta="a few words ")


def flood(megabytes):
    for step in range(megabytes * 100):
        tool = {"parameters": {"CommandLine": "make"}, "output": "a line of a build's output\n" * 370}
        emit(
            "step_update",
            step_index=1000 + step,
            state="DONE",
            step_type="tool",
            tool_name="run_command",
            tool_info=tool,
        )


if "--version" in sys.argv:
    sys.exit(print("1.5.13"))
time.sleep(float(os.environ.get("START_SECONDS", 0)))
emit("init")
for turn, line in enumerate(sys.stdin):
    if asked := re.search(r"flood (\d+)", line):
        flood(int(asked[1]))
    for count in itertools.count() if "stream" in line else ():
        say(count // 10, "DONE" if count % 10 == 9 else "ACTIVE")
        time.sleep(0.05)
    say(turn, "DONE")
    emit("result", status="SUCCESS")
