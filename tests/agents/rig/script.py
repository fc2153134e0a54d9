"""What the scripted model does with a prompt. Its `!` lines are the steps, in the words of agy's stand-in.

    !say TEXT         answer TEXT
    !run COMMAND      call the shell tool; with nothing said after it, answer "Output: <result>"
    !write PATH TEXT  call the agent's own tool for writing a file
    !tool NAME JSON   call any tool; NAMESPACE/NAME for one that Codex keeps in a namespace
    !until PATH       think until that file exists
    !tokens N         report N tokens for each model call from here to the end of the turn
    !cached N         report N more as read from the cache, likewise
    !window PERCENT   report that so much of the subscription's five hours is used, likewise; 100 is paid overage
    !fail KIND        refuse, retries too: quota, rate-limit, auth, overloaded, server, spend-limit or disabled;
                      or `empty`, to say nothing

These steps are the untidy habits of real models and networks:

    !break            the stream of the next answer breaks half way, once
    !cut              the next answer reaches the limit of output half way, once
    !part TEXT        say TEXT as a part of the answer that a tool follows, which only Codex can mark
    !delegate SCRIPT  give a subagent the steps in SCRIPT, which are separated by ` ;; `

A prompt with no step takes those of the first rule that it matches. Otherwise it is answered "You said: <prompt>".
"""

import dataclasses
import json
import re

TOKENS, OUTPUT_TOKENS = 100, 10  # Of a model call: all of them, and those of its answer.

_STEP = re.compile(
    r"^!(say|run|write|tool|until|tokens|cached|window|fail|break|cut|part|delegate)\b *(.*)$", re.MULTILINE
)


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
    cached: int = 0
    window: int | None = None
    habit: str = ""  # "break" or "cut".
    is_part: bool = False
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
        elif word in ("cached", "window"):
            setattr(reply, word, int(rest))
        elif done:
            done -= word in ("run", "write", "tool", "delegate")
        elif word in ("say", "part"):
            said.append(rest)
            reply.is_part = word == "part"
        elif word in ("break", "cut"):
            reply.habit = word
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
    return api.as_asked(reply, request)


def _call(api, word, rest, first, more):
    if word == "run":
        return api.shell(rest)
    if word == "delegate":
        return api.delegate(rest.replace(" ;; ", "\n"))
    return api.write(first, f"{more}\n") if word == "write" else (first, json.loads(more or "{}"))
