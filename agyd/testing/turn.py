"""This module runs one turn: model calls that follow the script, with hooks, tools and background tasks around them."""

import itertools
import json
import os
import re
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

from agyd.testing import failures, signals
from agyd.testing.conversation import Conversation, timestamp
from agyd.testing.flags import Flags
from agyd.testing.hooks import Hooks, Verdict
from agyd.testing.output import Output, usage, warn, write
from agyd.testing.script import Step, steps_by_rule, steps_for_prompt
from agyd.testing.stand_in import Json, record, without_rule
from agyd.testing.tools import OUTPUT_BYTES, Task, Tools

MOST_CONTINUATIONS = 10
TICK = 0.02
DONE = "STATUS: done"
STATUS_LINE = re.compile(r"\bSTATUS[*_` ]*:[*_` ]*[a-z]", re.IGNORECASE)
SYSTEM_PREAMBLE = "The following is a <SYSTEM_MESSAGE> not actually sent by the user."


class Turn:
    """Takes a prompt's steps one model call at a time, and runs hooks and prints events in the order that agy does."""

    def __init__(self, flags: Flags, conversation: Conversation, hooks: Hooks, tools: Tools, output: Output) -> None:
        self.flags, self.conversation, self.hooks = flags, conversation, hooks
        self.tools, self.output = tools, output
        self.response = ""
        self._plan: deque[Step] = deque()
        self._answer = ""
        self._echo = ""  # The answer if the script gives none.
        self._answered = False
        self._tokens = 100
        self._adds_status = False
        self._invocation = 0
        self._unread: list[str] = []  # Messages that the model meets at its next call.
        self._task_endings: list[str] = []

    def run(self, prompt: str) -> None:
        try:
            with signals.time_limit(self.flags.timeout):
                self._begin(prompt)
                self._work()
        except failures.TurnOver:
            pass
        except signals.Interrupted:
            failures.interrupted(self)
        except signals.TimedOut:
            failures.time_out(self, self.flags.get("print-timeout"))
        except ValueError as error:
            failures.give_up(self, f"the stand-in cannot follow its script: {error}", "error")
        else:
            echo = self.conversation.old_error
            self.finish(**{"status": "ERROR", "error": echo} if echo else {})

    def finish(self, **fields: Any) -> None:
        self.output.result(**{"response": self.response, **self.conversation.totals(), **fields})

    def bare_step(self, kind: str) -> int:
        index = self.conversation.next_index()
        self.output.step(index, "DONE", kind)
        return index

    def give_answer(self) -> None:
        if not self._answered:
            self._say(self._answer)

    def _begin(self, prompt: str) -> None:
        is_first = self.conversation.steps == 0
        self.conversation.add(turns=1)
        record("prompt", conversation=self.conversation.id, text=prompt)
        self._user_input(prompt, "USER_EXPLICIT")
        if self.conversation.just_resumed:
            self.bare_step("system_message")
        elif is_first:
            self._consult("SessionStart")
        self.conversation.just_resumed = False
        prompt = without_rule(prompt)
        self._answer = self._echo = f"You said: {prompt}"
        if DONE in prompt:
            self.conversation.note_status_wanted()
        self._adds_status = self.conversation.wants_status
        self._plan.extend(self._without_switches(steps_for_prompt(prompt)))

    def _without_switches(self, steps: list[Step]) -> list[Step]:
        """Obey `no-status`, wherever it stands among the steps, and return the others."""
        if any(step.verb == "no-status" for step in steps):
            self._adds_status = False
        return [step for step in steps if step.verb != "no-status"]

    def _work(self) -> None:
        continuations = 0
        for execution in itertools.count():
            self._invocation = 0
            while (self._plan or not self._answered) and self._call_model():
                self._invocation += 1
            reason = self.hooks.stop(execution, idle=not self._awaited_tasks())
            if reason is not None and continuations < MOST_CONTINUATIONS:
                continuations += 1
                self._system_message(reason, "Stop hook blocked termination: ")
            elif tasks := self._awaited_tasks():
                continuations = 0
                warn(f"root agent idle; waiting for {len(tasks)} background task(s) to finish")
                self._wait_until(lambda: bool(self._task_endings))
            elif not self._task_endings:
                break
            self._answered = False

    def _call_model(self) -> bool:
        """Make one model call, and say whether the hooks allow another."""
        self._report_ended_tasks()
        while self._task_endings:
            self._system_message(self._task_endings.pop(0), source="SYSTEM")
        position = {"invocationNum": self._invocation, "initialNumSteps": self.conversation.steps}
        if "terminate" in self._consult("PreInvocation", **position):
            return False
        messages, self._unread = self._unread, []
        reactions = [step for text in messages for step in steps_by_rule(text)]
        self._plan.extendleft(reversed(self._without_switches(reactions)))
        step = self._plan.popleft() if self._plan else Step("say", self._answer)
        record("model_call", conversation=self.conversation.id, step=" ".join(step), injected=messages)
        self._take(step)
        wishes = self._consult("PostInvocation", **position)
        if "force_continue" in wishes:
            self._answered = False
        return "terminate" not in wishes

    def _take(self, step: Step) -> None:
        first, _, rest = step.argument.partition(" ")
        match step.verb:
            case "say":
                self._say(step.argument)
            case "run":
                self._use("run_command", {"CommandLine": step.argument, "WaitMsBeforeAsync": 5000})
            case "write":
                self._use("write_file", {"Path": self.tools.locate(first), "Content": rest})
            case "read":
                self._use("read_file", {"Path": self.tools.locate(step.argument)})
            case "tool":
                args = json.loads(rest or "{}")
                if not isinstance(args, dict):
                    raise ValueError(f"the arguments of {first} must be a JSON object")
                self._use(first, self.tools.with_task_id(first, args))
            case "until":
                self._wait_until(lambda: os.path.exists(step.argument))
                self._respond_without_text()
            case "sleep":
                end = time.monotonic() + float(step.argument)
                self._wait_until(lambda: time.monotonic() >= end)
                self._respond_without_text()
            case "tokens":
                self._tokens = int(step.argument)
            case "emit":
                write(step.argument)
            case "fail":
                failures.act_out(self, first, rest)
            case verb:
                raise ValueError(f"no step is called {verb!r}")

    # What the model says

    def _plan_response(self, **fields: Any) -> tuple[int, Json]:
        """Count and transcribe a model call, and return its index and the fields of its last update."""
        index, written = self.conversation.next_index(), self._tokens // 10
        read = self._tokens - written
        self.conversation.add(input=read, output=written)
        counts: Json = {"input_tokens": read, "cache_read_tokens": 0, "output_tokens": written}
        self.conversation.transcribe(index, "MODEL", "PLANNER_RESPONSE", **counts, **fields)
        return index, {"duration_seconds": 0, "usage": usage(read, written)}

    def _respond_without_text(self, **fields: Any) -> None:
        index, closing = self._plan_response(**fields)
        self.output.step(index, "DONE", "agent_response", **closing)
        self._answered = False

    def _say(self, text: str) -> None:
        self._answer, self._answered = text, True
        gives_status = text != self._echo and STATUS_LINE.search(text)  # An echo only quotes the request for one.
        if self._adds_status and not self._plan and not gives_status:
            text += f"\n{DONE}"
        index, closing = self._plan_response(content=text)
        half = len(text) // 2
        with signals.deferred():
            self.output.step(index, "ACTIVE", "agent_response", text_delta=text[:half])
            self.output.step(index, "DONE", "agent_response", text_delta=f"{text[half:]}\n", **closing)
            self.response += f"{text}\n"

    # What the model is told

    def _consult(self, event: str, **fields: Any) -> set[str]:
        """Run the event's hooks, inject their steps, and return their wishes about termination."""
        answers = list(self.hooks.answers(event, **fields))
        preface = f"The following system message was injected by a {event} hook: "
        for step in (step for answer in answers for step in answer.get("injectSteps", [])):
            match step:
                case {"systemMessage": {"systemMessage": str(text)}} | {"ephemeralMessage": str(text)}:
                    if text:
                        self._system_message(text, preface)
                case {"userMessage": str(text)}:
                    self._user_input(text, "SYSTEM_SDK")
                    self._unread.append(text)
                case _:
                    failures.give_up(self, f"a {event} hook injected {json.dumps(step)}", "error")
        return {answer.get("terminationBehavior", "") for answer in answers}

    def _user_input(self, text: str, source: str) -> None:
        self.hooks.last_user_input = text
        content = (
            f"<USER_REQUEST>\n{text}\n</USER_REQUEST>\n"
            f"<ADDITIONAL_METADATA>\nThe current local time is: {timestamp()}.\n</ADDITIONAL_METADATA>"
        )
        self.conversation.transcribe(self.bare_step("user_input"), source, "USER_INPUT", content=content)

    def _system_message(self, text: str, preface: str = "", source: str = "SYSTEM_SDK") -> None:
        self._unread.append(text)
        index = self.bare_step("system_message")
        content = f"{SYSTEM_PREAMBLE}\n\n<SYSTEM_MESSAGE>\n{preface}{text}\n</SYSTEM_MESSAGE>"
        self.conversation.transcribe(index, source, "SYSTEM_MESSAGE", content=content)

    # Tools and tasks

    def _use(self, name: str, args: Json) -> None:
        self._respond_without_text(tool_calls=[{"name": name, "args": args}])
        index, call = self.conversation.next_index(), {"name": name, "args": args, "id": str(uuid.uuid4())}
        self._show_tool(index, "ACTIVE", call)
        with signals.deferred():  # agy does not act on a signal while this hook runs.
            verdict = self.hooks.before_tool(call, index)
        if verdict.refusal:
            self._tool_failed(index, call, verdict.refusal)
        elif self._needs_permission(name, verdict):
            self._tool_failed(index, call, "permission check failed: user denied permission")
            warn('no output produced: a tool required the "command" permission, so it was auto-denied.')
            failures.end(self, response="", denied_actions=[{"action": "command", "display_name": "Bash"}])
        else:
            self._carry_out(index, call, verdict.args)

    def _needs_permission(self, name: str, verdict: Verdict) -> bool:
        if "dangerously-skip-permissions" in self.flags or verdict.decision == "auto_approve":
            return False
        return name == "run_command" or verdict.decision in ("ask", "force_ask")

    def _carry_out(self, index: int, call: Json, args: Json) -> None:
        rewritten, head = {**call, "args": args}, f"Created At: {timestamp()}\n"
        try:
            result = self.tools.use(rewritten, index)
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"{type(error).__name__}: {error}"
            self.hooks.after_tool(rewritten, index, message)
            self._tool_failed(index, call, message)
            return
        if isinstance(result, Task):  # Its step stays active until it ends.
            content = (
                f"{head}Tool is running as a background task with task id: {result.id}\n"
                f"Task Description: {result.command}\nTask logs are available at: {result.log.as_uri()}"
            )
            self.conversation.transcribe(index, "MODEL", "GENERIC", "RUNNING", content=content)
            return
        head += f"Completed At: {timestamp()}\n"
        if changed := ", ".join(key for key in args if args[key] != call["args"].get(key)):
            head += "A pre-tool hook changed the arguments of this tool call before it ran. "
            head += f"Changed: {changed}.\n"
        self.conversation.transcribe(index, "MODEL", "GENERIC", content=head + result)
        self.hooks.after_tool(rewritten, index, "")
        self._show_tool(index, "DONE", call, output=result[: OUTPUT_BYTES + 100])

    def _tool_failed(self, index: int, call: Json, message: str) -> None:
        self.conversation.transcribe(index, "MODEL", "GENERIC", "ERROR", error=message)
        self._show_tool(index, "ERROR", call, error={"type": "TOOL_ERROR", "message": message})

    def _show_tool(self, index: int, state: str, call: Json, **outcome: Any) -> None:
        hidden = ("WaitMsBeforeAsync", "Content", "CodeContent")
        shown = {key: value for key, value in call["args"].items() if key not in hidden}
        info = {"name": call["name"], "parameters": shown, **outcome}
        self.output.step(index, state, "tool", tool_name=call["name"], tool_info=info)

    def _awaited_tasks(self) -> list[Task]:
        return [task for task in self.tools.unreported if task.holds_turn]

    def _report_ended_tasks(self) -> None:
        for task in [task for task in self.tools.unreported if task.status != "RUNNING"]:
            self.tools.unreported.remove(task)
            self._task_endings.append(task.post_message())
            self.hooks.after_tool(task.call, task.index, "")
            if task.holds_turn:  # A daemon's step never closes.
                self._show_tool(task.index, "DONE", task.call, output=task.result())

    def _wait_until(self, done: Callable[[], bool]) -> None:
        while not done():
            time.sleep(TICK)
            self._report_ended_tasks()
