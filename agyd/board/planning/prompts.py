"""All that is said to a planner."""

from collections.abc import Sequence

from agyd.protocol.planning import MOST_QUESTIONS

_ROLE = """\
Write a plan for the goal below. Do not carry it out. Your folder is a throwaway copy of the repository.

Other agents will carry the plan out while nobody watches. Each is given the plan's opening text and one task, in a
copy of its own, and several work at once. A task is merged only when the plan's `gate` and the task's `check` both pass
on it. At the end a fresh agent tries the result against your criteria."""

_METHOD = """\
First read enough of the project to know where the change belongs, and how the project is set up and tested: see its
CI, its contributors' guide and its build files. Run your `setup` and `gate` once. Install nothing outside your folder.\
"""

_FORM = """\
The plan is Markdown in this form, and as short as it can be:

<plan>
+++
setup = 'npm ci'
gate = 'npm test'
+++

The goal in a sentence or two, and any convention of the project's that every author must know.

### Criteria

1. `tides --unit feet` prints every height in feet.
2. An unknown unit is refused with a message that lists the known ones.

### Assumptions

- Heights are rounded to one decimal, as they are in metres.

## units: Convert heights between units
meets: 2
touches: src/units.js, test/units.test.js
check: `node --test test/units.test.js`

What must be true afterwards, and the names that other tasks rely on. Say what, and leave how to the author.

## option: Add the --unit option
after: units
meets: 1
touches: src/cli.js, test/unit-option.test.js, README.md
check: `node --test test/unit-option.test.js`

The same for this task.
</plan>"""

_RULES = """\
Code will read your plan, and run its commands on the repository as it is now. It holds you to these rules.

- Commands run with bash, from the top of a fresh clone that has only what is committed, and fail if any part fails.
  They can write only there and in temporary folders. Use no absolute path, and only programs that are installed or that
  `setup` installs. A `.venv` that `setup` makes at the top is active in later commands.
- `setup` makes such a clone ready, including any files that the build generates. It runs often, so keep it light, and
  leave it out if nothing is needed.
- `gate` runs the project's existing tests, if it has any, and must pass now. Leave out whatever already fails, and say
  so under Assumptions.
- Criteria are numbered from 1. Each is one thing that a user could try and see, and together they cover the whole goal
  and nothing more. Do not list that the tests pass. Each is in the `meets` of one task.
- Every task has a `check` of its own, in one code span, that fails now and passes once the task is done. The best runs
  a test file that the task is to write. A test file that exists, or a filter that matches no test, may pass already.
- A task is one commit that a person could review, with its own tests and documentation, and the gate passes after it.
  A small goal may need only one.
- `touches` lists the files that a task will change or add. Two tasks that share a file need an `after` between them.
  Otherwise use `after` only where one task needs another's work.
- Only a task begins with `## `. Its keys go right below its heading, followed by a blank line. Begin no line of prose
  with a word and a colon. Leave nothing to be filled in, and tell authors to read only committed files.
- Set no other option or key, except `changes_tests: yes` on a task that must delete or skip existing tests, and
  `fixes_gate: yes` on a task whose very purpose is to mend tests that fail now. The gate then keeps those tests."""

_ENDING = "End your reply with the whole plan, between a line `<plan>` and a line `</plan>`."
_ASSUME = "Nobody can answer questions. Where the goal leaves a choice open, make it, and list it under Assumptions."
_MAY_ASK = f"""\
If the goal leaves open a choice that would change the plan, and the project does not settle it, you may ask the user
once. To do so, reply with no plan, and with up to {MOST_QUESTIONS} numbered questions between a line `<questions>`
and a line `</questions>`. Give each the answer that you would assume. List your own choices under Assumptions."""


def for_goal(goal: str, *, may_ask: bool) -> str:
    """Return the first prompt for a new plan."""
    return _opening(f"<goal>\n{goal}\n</goal>", may_ask=may_ask)


def for_revision(plan: str, change: str, *, may_ask: bool) -> str:
    """Return the first prompt for a change to a plan."""
    goal = (
        "The goal is to change this plan as the user asks. Keep its options, its tasks' ids and its wording, except "
        "where the change or a rule needs otherwise."
    )
    parts = [goal, f"<current-plan>\n{plan}\n</current-plan>", f"<change>\n{change}\n</change>"]
    return _opening("\n\n".join(parts), may_ask=may_ask)


def _opening(goal: str, *, may_ask: bool) -> str:
    return "\n\n".join([_ROLE, _METHOD, _FORM, _RULES, _MAY_ASK if may_ask else _ASSUME, _ENDING, goal])


def with_answers(questions: Sequence[str], answers: Sequence[str]) -> str:
    """Return the prompt that brings the user's answers."""
    pairs = (
        f"{question}\nAnswer: {answer.strip() or 'None given. Choose, and list it under Assumptions.'}"
        for question, answer in zip(questions, answers, strict=True)
    )
    return "\n\n".join(["The user has answered. Ask nothing more.", _ENDING, *pairs])


def with_faults(faults: Sequence[str]) -> str:
    """Return the prompt that sends a plan back."""
    listed = "\n".join(f"- {fault}" for fault in faults)
    return f"Your plan has these faults. Put them right, and weaken nothing to do so. {_ENDING}\n\n{listed}"
