"""This module is the stand-in's process: its start-up, the commands that run no turn, and the loop over prompts."""

import itertools
import json
import os
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agyd.testing import signals, workspaces
from agyd.testing.conversation import Conversation, timestamp
from agyd.testing.flags import SWITCHES, VALUED, Flags, usage_error
from agyd.testing.hooks import ANSWER_KEYS, Hooks, listing
from agyd.testing.output import TOOLS, Output, warn, write, write_json
from agyd.testing.stand_in import AGENTAPI_ERROR, DATA, record
from agyd.testing.tools import Tools
from agyd.testing.turn import Turn

VERSION = "1.5.15"
PROMPT_BYTES = 191_986
HABITS = {"signed-out", "signed-out-once", "no-init", "init-after-input", "bad-settings", "version", "saved-model"}
BUILT_IN_COMMANDS = {"/model", "/effort", "/usage", "/help", "/clear", "/exit"}


def main() -> None:
    arguments = sys.argv[2:]  # The launcher's own path comes first.
    if "HOME" not in os.environ:
        usage_error("error: $HOME is not defined")
    if arguments[:1] == ["agentapi"]:
        send_message(arguments[1:])
        return
    flags, habits = Flags(arguments), read_habits()
    if "version" in flags:
        write(habits.get("version", VERSION))
    elif "help" in flags:
        warn("\n  --".join(["Usage of agy (agyd's scripted stand-in):", *sorted(SWITCHES | VALUED)]))
    else:
        note_start(arguments)
        signals.listen()
        with suppress(signals.Interrupted):  # A process that has run no turn exits 0.
            converse(flags, habits)


def read_habits() -> dict[str, str]:
    """Return the start-up faults that `AGYD_STAND_IN` asks for."""
    words = [word.strip().partition("=") for word in os.environ.get("AGYD_STAND_IN", "").split(",")]
    habits = {name: value for name, _, value in words if name}
    for name in habits.keys() - HABITS:
        usage_error(f"AGYD_STAND_IN has no {name!r}; choose from {', '.join(sorted(HABITS))}")
    return habits


def note_start(arguments: list[str]) -> None:
    umask = os.umask(0)
    os.umask(umask)
    # The descriptor that made the listing is closed again by the time that it is looked up.
    descriptors = sorted(number for number in map(int, os.listdir("/dev/fd")) if os.path.exists(number))
    record("start", argv=arguments, cwd=os.getcwd(), env=dict(os.environ), umask=umask, fds=descriptors)


def converse(flags: Flags, habits: dict[str, str]) -> None:
    output = Output(flags.output)
    start_up(flags, habits, output)
    if answer_command(flags, output):
        return
    conversation = Conversation(flags.get("conversation"))
    folders = workspaces.in_order(flags)
    hooks = Hooks(conversation.id, folders, flags.get("model") or habits.get("saved-model", "gemini-stand-in"))
    tools = Tools(conversation, folders[0])
    lines: Iterable[bytes] = sys.stdin.buffer
    if "init-after-input" in habits:
        lines = itertools.chain([sys.stdin.buffer.readline()], lines)
    output.init(
        conversation.id,
        **{name: flags.get(name) for name in ("model", "agent") if name in flags},
        cwd=str(workspaces.launch_folder()),
        tools=TOOLS,
        permission_mode="always-proceed" if "dangerously-skip-permissions" in flags else "request-review",
    )
    turn = None
    try:
        for prompt in prompts(flags, lines):
            turn = Turn(flags, conversation, hooks, tools, output)
            turn.run(as_the_model_gets_it(prompt))
    except BadInput as bad:
        error, exit_code = bad.args
        repeated = turn.response if turn else ""
        output.abort(error, exit_code, response=repeated, finished_reason="error", **conversation.totals())
    except signals.Interrupted:
        if turn:
            sys.exit("error: stream input cancelled: context canceled")
    tools.kill_all()


def start_up(flags: Flags, habits: dict[str, str], output: Output) -> None:
    if "bad-settings" in habits:
        sys.exit('error: failed to load settings.json: unknown key "colour"')
    if "signed-out" in habits or ("signed-out-once" in habits and is_first_sign_in()):
        warn("Error: authentication required. Run 'agy' to log in, then retry.")
        output.abort("authentication failed or timed out")
    if "no-init" in habits:
        signals.hang()
    if flags.get("model").startswith("unknown"):
        output.abort(f'invalid model selection: model "{flags.get("model")}" is not recognized')
    if flags.get("effort", "low") not in ("low", "medium", "high", "xhigh", "max"):
        output.abort(f'invalid model selection: no effort level "{flags.get("effort")}"')


def is_first_sign_in() -> bool:
    try:
        (Path.home() / DATA / "stand-in-signed-in").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class BadInput(Exception):
    """The input is one that agy refuses. The arguments are the error and the exit code."""


def prompts(flags: Flags, lines: Iterable[bytes]) -> Iterator[str]:
    if not flags.streams_input:
        text = flags.get("print") or b"".join(lines).decode(errors="replace")
        if text.isspace():
            raise BadInput("empty prompt", 1)
        yield from filter(None, [text])
        return
    for line in filter(bytes.strip, lines):
        if (prompt := decode(line)) is None:
            continue
        if prompt.partition(" ")[0] in BUILT_IN_COMMANDS and "disable-slash-commands" not in flags:
            raise BadInput(f"{prompt} is not supported with streaming input", 2)
        yield prompt


def decode(line: bytes) -> str | None:
    try:
        message = json.loads(line)
    except ValueError as error:
        raise BadInput(f"failed to decode stream input: {error}", 1) from error
    match message:
        case {"event": "user", "message": {"content": str(text)}}:
            return text
        case {"event": "user", "message": {"content": [*blocks]}} if all(map(is_text, blocks)):
            return "".join(block["text"] for block in blocks)
        case {"event": "control_request" | "control_response" as event}:
            raise BadInput(f"stream input event {event} is not supported", 2)
        case {"event": str(event)} if event != "user":
            warn(f'warning: ignoring unsupported stream input message event "{event}"')
            return None
    raise BadInput("failed to decode stream input: not a user message of text", 1)


def is_text(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)


def as_the_model_gets_it(prompt: str) -> str:
    """Return the prompt less what agy silently drops: control and format characters, and the end of a long one."""
    dropped = ("Cc", "Cf", "Co", "Cs")
    kept = "".join(c for c in prompt if c in "\t\n\v\f\r\x85" or unicodedata.category(c) not in dropped)
    return kept.encode()[:PROMPT_BYTES].decode(errors="ignore")


def answer_command(flags: Flags, output: Output, events: Collection[str] = tuple(ANSWER_KEYS)) -> bool:
    """Answer a built-in command that needs no conversation, if that is what was asked."""
    match "" if "disable-slash-commands" in flags else flags.get("print"):
        case "/usage":
            report_quota(output)
        case "/hooks":
            hooks = listing(workspaces.in_order(flags), events)
            table = "".join(f"{hook['name']}\tenabled\n" for hook in hooks)
            output.result(response=table, command={"name": "hooks", "data": {"hooks": hooks}})
        case _:
            return False
    return True


def report_quota(output: Output) -> None:
    windows = [("weekly", "Weekly", 0.5, 3 * 86_400), ("5h", "Five Hour", 0.75, 2 * 3600)]
    buckets = [
        {
            "id": f"gemini-{window}",
            "name": f"{name} Limit Remaining",
            "window": window,
            "remaining_fraction": left,
            "reset_time": timestamp(ahead),
        }
        for window, name, left, ahead in windows
    ]
    table = "".join(f"Gemini Models\t{b['name']}\t{b['remaining_fraction']:.0%}\t{b['reset_time']}\n" for b in buckets)
    groups = [{"name": "Gemini Models", "buckets": buckets}]
    output.result(response=table, command={"name": "usage", "data": {"groups": groups}})


def send_message(arguments: list[str]) -> None:
    """Act as `agentapi send-message`. The call is recorded, and reaches no conversation."""
    match arguments:
        case ["send-message", "--title", title, recipient, text]:
            pass
        case ["send-message", option, recipient, text] if option.startswith("--title="):
            title = option.removeprefix("--title=")
        case ["send-message", recipient, text]:
            title = ""
        case _:
            usage_error("usage: agentapi send-message [--title=T] <conversationId> <text>")
    switch = Path.home() / AGENTAPI_ERROR
    code = switch.read_text() if switch.exists() else ""
    if not os.environ.get("ANTIGRAVITY_LS_ADDRESS"):
        code = "Unavailable"
    elif not (os.environ.get("ANTIGRAVITY_CSRF_TOKEN") and os.environ.get("ANTIGRAVITY_CONVERSATION_ID")):
        code = "Unauthenticated"
    message = {"title": title, "conversation": recipient, "text": text}
    record("agentapi", argv=arguments, env=dict(os.environ), error=code, **message)
    if code:
        write_json({"error": f"rpc error: code = {code} desc = the message was not sent"})
        sys.exit(1)
    write_json({"response": {"sendMessage": {"recipientId": recipient}}})
