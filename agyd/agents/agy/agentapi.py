"""This module calls `agy agentapi send-message`, the only way to wake an idle interactive conversation."""

import ipaddress
from collections.abc import Mapping

import msgspec

from agyd.protocol.errors import BadInput
from agyd.text import one_line

CONVERSATION_VARIABLE = "ANTIGRAVITY_CONVERSATION_ID"
_PROGRAM, _ADDRESS, _TOKEN = "ANTIGRAVITY_AGENTAPI_EXE", "ANTIGRAVITY_LS_ADDRESS", "ANTIGRAVITY_CSRF_TOKEN"


class Endpoint(msgspec.Struct, frozen=True):
    """Says how to reach one conversation. It holds a token, so it must stay out of the ledger, logs and argv."""

    program: str
    conversation: str
    env: dict[str, str]

    def command(self, title: str, text: str) -> list[str]:
        verb = [] if self.program.rpartition("/")[2] == "agentapi" else ["agentapi"]
        return [self.program, *verb, "send-message", "--title", title, self.conversation, text]


def is_agents_command(env: Mapping[str, str]) -> bool:
    return bool(env.get(CONVERSATION_VARIABLE))


def endpoint_in(env: Mapping[str, str], conversation: str) -> Endpoint | None:
    """Return the endpoint in an environment, if any. agy gives it only to commands that the agent runs."""
    if not (env.get(_ADDRESS) and env.get(_TOKEN)):
        return None
    if not _is_loopback(env[_ADDRESS]):
        raise BadInput(f"{_ADDRESS} is not a loopback address, and agyd sends a token nowhere else. Unset it.")
    needed = {name: value for name, value in env.items() if "proxy" not in name.lower()}
    program = env.get(_PROGRAM) or env.get("AGY_BIN") or "agy"
    return Endpoint(program, conversation, {**needed, CONVERSATION_VARIABLE: conversation})


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        return port.isdigit() and (host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback)
    except ValueError:
        return False


def failure_in(stdout: str, stderr: str) -> str | None:
    """Return why the message was not sent, or None if agy said that it took it."""
    try:
        match msgspec.json.decode(stdout):
            case {"response": {"sendMessage": _}}:
                return None
            case {"error": error}:
                return one_line(str(error))
    except msgspec.DecodeError:
        pass
    return one_line(stderr or stdout) or "it gave no answer"
