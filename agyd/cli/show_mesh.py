"""These functions show peers, receipts and mail as text."""

from agyd.cli import show_turns
from agyd.cli.invocation import Screen, Shown, json_line, table
from agyd.core import message_text
from agyd.protocol.mesh import Cleared, Left, Listening, Mail, Message, Peers, Pruned, Receipt
from agyd.protocol.workers import Turn
from agyd.text import one_line, plural

_LISTED_BYTES = 1000  # Of each body, where many are listed.


def listening(reply: Listening, screen: Screen) -> Shown:
    unread = f"; {plural(reply.unread, 'message')} unread" if reply.unread else ""
    return Shown(f"Listening as {reply.name}{unread}", reply.note)


def peers(reply: Peers, screen: Screen) -> Shown:
    count = reply.unread_for_user
    note = f"{plural(count, 'unread message')} for you: `agyctl wait` prints them." if count else ""
    if not reply.peers:
        return Shown(err=note or "Nobody is here. Join with `agyctl listen`, or launch a worker.")
    rows = [
        (
            each.name,
            each.kind,
            each.status,
            "yes" if each.alive else "no",
            each.unread,
            each.pid or "-",
            each.cwd,
        )
        for each in reply.peers
    ]
    return Shown(table(("NAME", "KIND", "STATUS", "ALIVE", "UNREAD", "PID", "FOLDER"), rows, screen), note)


def pruned(reply: Pruned, screen: Screen) -> Shown:
    kept = f"Kept for their unread mail: {', '.join(reply.kept_for_mail)}" if reply.kept_for_mail else ""
    lines = [f"Pruned {', '.join(reply.removed)}"] * bool(reply.removed) + [
        f"{each.worker}: {each.note}" for each in reply.worktrees
    ]
    return Shown("\n".join(one_line(line, 4000) for line in lines) or "Nothing to prune", kept)


def _fate(stored: str) -> str:
    """Say what became of a message, without the tag that marks one that awaits approval."""
    return stored.removeprefix("held: ")


def receipt(reply: Receipt, screen: Screen) -> Shown:
    if isinstance(reply.answer, Turn):
        return show_turns.answer(reply.answer, screen)
    if reply.answer:
        return Shown(message_text.bundle([reply.answer]))
    detail = one_line(_fate(reply.detail), 400)
    if reply.turn and reply.answers:
        said = f"That answers {reply.to}'s message {reply.answers}, in turn {reply.turn}"
        return Shown(str(reply.turn), f"{said}: {detail}" if detail else f"{said}.")
    if reply.turn:
        said = f"{reply.to} turn {reply.turn} is queued"
        return Shown(str(reply.turn), f"{said}: {detail}" if detail else f"{said}." * screen.is_terminal)
    line = {
        "posted": f"posted #{reply.seq} in {reply.to} (message {reply.id}){f': {detail}' if detail else ''}",
        "delivered": f"message {reply.id} delivered to {reply.to} by {detail}",
        "written": f"message {reply.id} written to {reply.to}: {detail}",
        "queued": f"message {reply.id} queued for {reply.to}: {detail}",
    }
    return Shown(line[reply.status], reply.note)


def awaiting(reply: Receipt | Turn, screen: Screen) -> Shown:
    if isinstance(reply, Turn):
        return show_turns.progress(reply, screen)
    shown = receipt(reply, screen)
    return shown._replace(if_interrupted=f"Message {reply.id} was accepted. Its answer will arrive as ordinary mail.")


def _remaining(reply: Mail, noun: str, command: str) -> str:
    return f"({plural(reply.remaining, f'more {noun}')} remaining. Run `{command}` again.)" if reply.remaining else ""


def mail(reply: Mail, screen: Screen) -> Shown:
    return Shown(message_text.bundle(reply.messages, _remaining(reply, "message", "agyctl wait")))


def posts(thread: str, reply: Mail, screen: Screen) -> Shown:
    everything = reply.not_shown + len(reply.messages) + reply.remaining
    passed = f"(+{reply.not_shown} not shown: agyctl logs --thread {thread} -n {everything})" if reply.not_shown else ""
    return Shown(message_text.bundle(reply.messages, passed, _remaining(reply, "post", f"agyctl thread {thread}")))


def one_message(offset: int, reply: Mail, screen: Screen) -> Shown:
    [message] = reply.messages
    text = message_text.letter(message, None if screen.is_terminal else message_text.ROOM, offset)
    return Shown(f"{text}\n\n{message_text.disclaimer([message])}")


def _entry(message: Message, screen: Screen, viewer: str | None = None) -> str:
    own = viewer is not None and viewer.lower() == message.sender.lower()
    facts = ["(you)"] * own
    if message.recipient:
        facts.append(one_line(f"to {message.recipient}, {_fate(message.door or 'unread')}", 300))
    heading = screen.style(message_text.header(message), bold=True, fg="green" if own else "cyan")
    return f"{' '.join([heading, *facts])}\n{message_text.body(message, _LISTED_BYTES)}"


def inbox(reply: Mail, screen: Screen) -> Shown:
    return Shown("\n".join(_entry(message, screen) for message in reply.messages), "" if reply.messages else "No mail.")


def log(viewer: str | None, no_colour: bool, reply: Mail, screen: Screen) -> Shown:
    screen = screen._replace(has_colour=screen.has_colour and not no_colour)
    return Shown("\n".join(_entry(message, screen, viewer) for message in reply.messages))


def log_lines(reply: Mail, screen: Screen) -> Shown:
    return Shown("\n".join(map(json_line, reply.messages)))


def cleared(reply: Cleared, screen: Screen) -> Shown:
    return Shown(f"Cleared the inbox, with {plural(reply.count, 'unread message')}. `agyctl logs` still has them.")


def left(reply: Left, screen: Screen) -> Shown:
    return Shown(f"{reply.name} has left {reply.thread}; mentions are still pushed")
