"""What the scripted model does with a prompt. Its `!` lines are the steps, in the words of agy's stand-in.

    !say TEXT         answer TEXT
    !run COMMAND      call the shell tool; with nothing said after it, answer "Output: <result>"
    !write PATH TEXT  call the agent's own tool for writing a file
    !tool NAME JSON   call any tool; NAMESPACE/NAME for one that Codex keeps in a namespace
    !until PATH       think until that file exists
    !tokens N         report N tokens for each model call from here to the end of the turn
    !fail KIND        refuse, retries too: quota, rate-limit, auth or overloaded; or `empty`, to say nothing

A prompt with no step takes those of the first rule that it matches. Otherwise it is answered "You said: <prompt>".
"""

import dataclasses
import json
import re

TOKENS, OUTPUT_TOKENS = 100, 10  # Of a model call: all of them, and those of its answer.

_STEP = re.compile(r"^!(say|run|write|tool|until|tokens|fail)\b *(.*)$", re.MULTILINE)


@dataclasses.dataclass
class Request:
    agent: str
    body: dict
    prompts: list[str]  # The whole conversation's, without the context that the agent adds.
    results: list[str]  # Of the tools called since the last prompt.

    def mentions(self, text):
        """Whether the model is shown this anywhere."""
        return json.dumps(text)[1:-1] in json.dumps(self.body)


@dataclasses.dataclass
class Reply:
    text: str = ""
    call: tuple[str, dict] | None = None
    failure: str = ""
    tokens: int = TOKENS - OUTPUT_TOKENS  # Of input.
    gates: list[str] = dataclasses.field(default_factory=list)


def decide(request, api, rules):
    """Keeps no state: the number of tool results says how far the script has come."""
    prompt = request.prompts[-1] if request.prompts else ""
    by_rule = next((script for when, script in rules.items() if re.search(when, prompt)), "")
    reply, said, done = Reply(), [], len(request.results)
    for word, rest in _STEP.findall(prompt) or _STEP.findall(by_rule):
        first, _, more = rest.partition(" ")
        if word == "tokens":
            reply.tokens = int(rest) - OUTPUT_TOKENS
        elif done:
            done -= word in ("run", "write", "tool")
        elif word == "say":
            said.append(rest)
        elif word == "until":
            reply.gates.append(rest)
        elif word == "fail":
            reply.failure = "" if first == "empty" else first
            return reply
        else:
            reply.call = _call(api, word, rest, first, more)
            break
    reply.text = "\n".join(said)
    if not said and not reply.call:
        reply.text = f"Output: {request.results[-1]}" if request.results else f"You said: {prompt}"
    return reply


def _call(api, word, rest, first, more):
    if word == "run":
        return api.shell(rest)
    return api.write(first, f"{more}\n") if word == "write" else (first, json.loads(more or "{}"))
