"""Old, damaged and very plentiful mail and events."""

import contextlib
import json
import sqlite3

import pytest

from agyd.ledger import Reader, opening
from agyd.ledger.reading import BadRows
from agyd.mesh.mailboxes import Mailboxes
from agyd.workers.records import Records
from tests.harness import until


@contextlib.contextmanager
def ledger_of(world):
    world.kill_daemon()
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger, ledger:
        yield ledger


def texts(mail):
    return [message.text for message in mail.messages]


@pytest.mark.thorough
def test_read_messages_expire_on_request_and_unread_ones_and_a_threads_numbers_stay(world):
    client = world.client()
    world.session("ann"), world.session("bob")
    client.send("bob", "read", sender="ann"), client.wait("bob")
    client.send("bob", "unread", sender="ann")
    for text in ("seen 1", "seen 2"):
        client.post("done", text, sender="ann")
    client.post("open", "seen 3", sender="ann")
    client.read_thread("done", "bob"), client.read_thread("open", "bob")
    for text in ("unseen 1", "unseen 2"):
        client.post("open", text, sender="ann")
    with ledger_of(world) as ledger:
        ledger.execute("UPDATE messages SET at = 1")
        ledger.execute("INSERT INTO hop_chains VALUES (1, 'a1')")
    world.configure(message_retention_days=30)
    kept = ["unread", "seen 2", "unseen 1", "unseen 2"]
    until(lambda: [each["text"] for each in map(json.loads, world.out("logs", "--raw").splitlines())] == kept)
    assert client.post("done", "next", sender="ann").seq == 3
    assert texts(client.read_thread("done", "bob")) == ["next"] and texts(client.wait("bob")) == ["unread"]


@pytest.mark.thorough
def test_a_damaged_row_costs_only_itself(world):
    client = world.client()
    world.session("bob")
    for number in range(1, 6):
        client.send("bob", f"note {number}", sender="ann")
    with ledger_of(world) as ledger:
        ledger.execute("UPDATE messages SET text = CAST(x'ff' AS TEXT) WHERE id = 1")
        ledger.execute("UPDATE messages SET priority = 'soon' WHERE id = 2")
        ledger.execute("UPDATE messages SET at = 'noon' WHERE id = 3")
        ledger.execute("UPDATE messages SET at = 1e300 WHERE id = 4")
    for command in (["inbox"], ["logs"], ["wait", "--name", "bob"]):
        shown = world.out(*command)
        assert shown.count("is damaged") == 3 and "> note 4" in shown and "> note 5" in shown
    assert world.peer("bob")["unread"] == 0


def test_no_look_at_a_mailbox_takes_more_steps_for_a_longer_backlog(tmp_path):
    def steps(backlog, **delivery):
        with contextlib.closing(opening.connect(tmp_path / f"{backlog}{delivery}", "rwc")) as connection:
            connection.executescript(
                "PRAGMA synchronous = OFF;" + "".join(each.read_text() for each in opening.MIGRATIONS)
            )
            connection.executescript(f"""
                WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {backlog})
                INSERT INTO messages (id, at, sender, recipient, text) SELECT i, 0, 'ann', 'bob', 'x' FROM n;
                INSERT INTO deliveries (message, recipient, {", ".join(delivery)})
                SELECT id, 'bob', {", ".join(delivery.values())} FROM messages;""")
            taken, boxes = [], Mailboxes(Reader(tmp_path, connection, BadRows()))
            connection.set_progress_handler(lambda: taken.append(1), 1)
            assert boxes.count("Bob") == boxes.count_shown("bob", [], 1, later=True) == backlog
            boxes.count_shown("bob", [], 1, later=False), next(boxes.unread("bob", [], 1, later=False), None)
            boxes.next_wake("bob", []), boxes.has_urgent("bob"), boxes.with_unread()
            return len(taken)

    for delivery in ({"wake_at": "0"}, {"wake_at": "NULL"}, {"wake_at": "9e9"}, {"later": "1"}):
        assert steps(2000, **delivery) == steps(200, **delivery)


def test_a_turns_report_takes_no_more_steps_for_more_events(world):
    agyd = world.client()
    agyd.launch("w")
    turn = agyd.converse("w", "hi").id

    def steps_with(more):
        ledger.execute(f"""
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {more})
            INSERT INTO events (worker_id, turn, at, type, event) SELECT 1, {turn}, 0, 'step', '{{}}' FROM n""")
        taken = []
        ledger.set_progress_handler(lambda: taken.append(1), 1)
        assert records.turn(turn).ok
        return len(taken)

    world.kill_daemon()
    with contextlib.closing(opening.connect(world.paths.ledger, "rw")) as ledger:
        reader = Reader(world.paths.ledger, ledger, BadRows())
        reader.on_rollback = []
        records = Records(reader)
        _, few, many = steps_with(1), steps_with(200), steps_with(2000)
    assert few == many
