"""Which board or task a person means. Boards come latest first, and `top` is the repository that the person is in."""

from agyd.board.records import BoardRow
from agyd.board.runner import Runner
from agyd.plans.model import board_name
from agyd.protocol.errors import Conflict, NotFound
from agyd.text import did_you_mean, one_line


def is_of(row: BoardRow, top: str | None, name: str) -> bool:
    return row.repository == top and row.name.lower() == name.lower()


def board(runners: list[Runner], given: str | None, top: str | None) -> Runner:
    """By its name, its branch or its plan's path."""
    if not runners:
        raise NotFound("no board has been run. Start one with `agyctl board run PLAN`.")
    if given is None:
        return (_within(runners, top) or runners)[0]
    names = {given.removeprefix("agyd-board/").lower(), board_name(given).lower() if "." in given else ""}
    if named := [each for each in runners if _row(each).name.lower() in names]:
        return _only(_within(named, top) or named, given)
    known = [_row(each).name for each in runners]
    offer = did_you_mean(given, known) or f" There are {one_line(', '.join(known))}."
    raise NotFound(f"no board is called {one_line(given, 80)!r}.{offer}")


def task(runners: list[Runner], given: str, top: str | None) -> tuple[Runner, str]:
    """A bare id is looked for in this repository's boards, if it has any."""
    name, _, wanted = given.rpartition("/")
    chosen = board(runners, name or None, top)
    near = [chosen] if name else _within(runners, top) or runners
    ids = {each: id for each in near for id in each.kit.sheet.tasks if id.lower() == wanted.lower()}
    if not ids:
        offer = did_you_mean(wanted, chosen.kit.sheet.tasks) or " `agyctl board status` lists them."
        raise NotFound(f"the board {_row(chosen).name} has no task {one_line(wanted, 80)!r}.{offer}")
    # What has ended with all its work landed is history, and does not compete with a board that is in use.
    in_use = [each for each in ids if each is chosen or each.kit.sheet.tasks[ids[each]].state != "landed"]
    found = _only(in_use or list(ids), given)
    return found, ids[found]


def _row(runner: Runner) -> BoardRow:
    return runner.kit.sheet.row


def _within(runners: list[Runner], top: str | None) -> list[Runner]:
    return [each for each in runners if _row(each).repository == top]


def _only(runners: list[Runner], given: str) -> Runner:
    if len(runners) == 1:
        return runners[0]
    places = one_line(", ".join(f"{_row(each).name} in {_row(each).repository}" for each in runners), 400)
    raise Conflict(f"{given} could mean {places}. Run this in its repository, and give a task as BOARD/ID.")
