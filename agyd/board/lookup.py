"""Which board or task a person means.

Each function takes the boards with the one run last first, and `top`, the repository that the person is in. Only a
report may be of another repository's board, unless the person names that board: plans often share names and ids.
"""

from agyd.board.model.states import Landed
from agyd.board.runner import Runner
from agyd.plans.model import board_name
from agyd.protocol.errors import Conflict, NotFound
from agyd.text import did_you_mean, one_line


def exact_board(runners: list[Runner], name: str, top: str | None) -> Runner | None:
    """Return this repository's board of that name, if it has one."""
    return next((each for each in _within(runners, top) if each.store.row.name.lower() == name.lower()), None)


def board_to_report(runners: list[Runner], given: str | None, top: str | None) -> Runner:
    """Find a board by its key, name, branch or plan's path. This repository's come first, and then any other's."""
    if not runners:
        raise NotFound("no board has been run. Start one with `agyctl board run PLAN`.")
    if given is None:
        return (_within(runners, top) or runners)[0]
    names = {given.removeprefix("agyd-board/").lower(), board_name(given).lower() if "." in given else ""}
    if named := [each for each in runners if each.store.row.name.lower() in names or each.store.row.key == given]:
        return _only(_within(named, top) or named, given)
    known = [each.store.row.name for each in runners]
    offer = did_you_mean(given, known) or f" There are {one_line(', '.join(known))}."
    raise NotFound(f"no board is called {one_line(given, 80)!r}.{offer}")


def board_to_change(runners: list[Runner], given: str | None, top: str | None) -> Runner:
    """Find a board of this repository. Outside any repository, any board may be named."""
    found = board_to_report(runners, given, top)
    row = found.store.row
    if row.repository != top and (top or given is None):
        missing = f"no board called {row.name}" if given else "no board"
        raise NotFound(
            f"this repository has {missing}, and nothing was changed. The board {row.name} is in {row.repository}: "
            f"run this there, or give a task as {row.name}/ID."
        )
    return found


def task(runners: list[Runner], given: str, top: str | None) -> tuple[Runner, str]:
    """Find a task and its board. A bare id is looked for only in this repository."""
    name, _, wanted = given.rpartition("/")
    chosen = board_to_report(runners, name, top) if name else board_to_change(runners, None, top)
    near = [chosen] if name else _within(runners, top)
    ids = {each: id for each in near for id in each.store.tasks if id.lower() == wanted.lower()}
    if not ids:
        offer = did_you_mean(wanted, chosen.store.tasks) or " `agyctl board status` lists them."
        raise NotFound(f"the board {chosen.store.row.name} has no task {one_line(wanted, 80)!r}.{offer}")
    # A task that has landed on an earlier board is history, and does not compete with a board that is in use.
    in_use = [each for each, id in ids.items() if each is chosen or not isinstance(each.store.tasks[id].state, Landed)]
    found = _only(in_use or list(ids), given)
    return found, ids[found]


def _within(runners: list[Runner], top: str | None) -> list[Runner]:
    return [each for each in runners if each.store.row.repository == top]


def _only(runners: list[Runner], given: str) -> Runner:
    if len(runners) == 1:
        return runners[0]
    places = one_line(", ".join(f"{each.store.row.name} in {each.store.row.repository}" for each in runners), 400)
    raise Conflict(f"{given} could mean {places}. Run this in its repository, and give a task as BOARD/ID.")
