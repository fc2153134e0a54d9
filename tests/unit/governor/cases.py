"""Tool calls with the decision that each should get, and the hook payloads that carry them."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

CONVERSATION = "11111111-2222-4333-8444-555555555555"
GENERATIONS = ("old", "new")
OPT_IN = ("sleep", "reads", "rtk")
_NEW_TOOLS = {
    "view_file": "read_file",
    "write_to_file": "write_file",
    "replace_file_content": "edit_file",
    "multi_replace_file_content": "edit_file",
}
_NEW_ARGUMENTS = {
    "AbsolutePath": "Path",
    "TargetFile": "Path",
    "ContentOffset": "ByteOffset",
    "CodeContent": "Content",
    "TargetContent": "Target",
    "ReplacementContent": "Replacement",
}


class Place:
    """A home, a workspace and a conversation's brain folder under `root`."""

    def __init__(self, root, conversation=CONVERSATION):
        self.conversation = conversation
        self.home = root / "home"
        self.workspace = root / "ws"
        self.brain = self.home / ".gemini/antigravity-cli/brain" / conversation
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.brain.mkdir(parents=True, exist_ok=True)

    def fill(self, value):
        if not isinstance(value, str):
            return value
        value = value.replace("{SYS}", "{BRAIN}/.system_generated").replace("{HOME}", str(self.home))
        return value.replace("{WS}", str(self.workspace)).replace("{BRAIN}", str(self.brain))

    def write(self, name, content):
        """`content` is text, or a count of short lines."""
        path = self.workspace / self.fill(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else "".join(f"line {n}\n" for n in range(content)))
        return path

    def payload(self, tool=None, args=None, generation="old", **fields):
        """A hook's stdin. `tool` and `args` have the old names; the new form also drops a needless Cwd."""
        args = {key: self.fill(value) for key, value in (args or {}).items()}
        payload = {
            "conversationId": self.conversation,
            "workspacePaths": [str(self.workspace)],
            "artifactDirectoryPath": str(self.brain),
            "transcriptPath": self.fill("{SYS}/logs/transcript_full.jsonl"),
            "stepIdx": 50,
        }
        if generation == "new":
            payload |= {"cwd": str(self.workspace), "lastUserInput": "Do the work."}
            tool = _NEW_TOOLS.get(tool, tool)
            args = {_NEW_ARGUMENTS.get(key, key): value for key, value in args.items()}
            if args.get("Cwd") == str(self.workspace):
                del args["Cwd"]
        if tool:
            payload["toolCall"] = {"name": tool, "args": args}
        return json.dumps(payload | fields).encode()


@dataclass(frozen=True)
class Case:
    """`expect` is pass, rewrite or deny; deny includes asking the user."""

    id: str
    tool: str
    args: dict
    expect: str
    why: str
    setup: dict = field(default_factory=dict)

    @property
    def profile(self):
        """The one that the label holds for, with the rules in OPT_IN turned on."""
        return "strict" if self.id.startswith("state-") and self.expect == "deny" else "balanced"

    def expected(self, *, rtk):
        is_left_alone = self.id.startswith("rtk-") and (not rtk or "pytest" in self.id)
        return "pass" if is_left_alone else self.expect

    def prepare(self, place, generation):
        """Make the case's files, and return its PreToolUse payload."""
        for name, lines in self.setup.items():
            place.write(name, lines)
        return place.payload(self.tool, self.args, generation)


def load_cases():
    """The model-labelled cases beside AGYD_CAPTURES, or none if that is unset."""
    if not (captures := os.environ.get("AGYD_CAPTURES")):
        return []
    lines = (Path(captures).parent / "cases/governor.jsonl").read_text().splitlines()
    return [Case(**json.loads(line)) for line in lines]


def outcome(answer):
    """What a hook's stdout amounts to, in the cases' terms."""
    if not answer:
        return "pass"
    fields = json.loads(answer)
    if fields["decision"] == "allow":
        assert fields["overwrite"]
        return "rewrite"
    assert fields["decision"] in ("deny", "force_ask") and fields["reason"]
    return "deny"
