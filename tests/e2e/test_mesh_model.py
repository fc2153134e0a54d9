"""Mailboxes and threads in a real daemon, checked against a simple model."""

import itertools
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from agyctl import TimedOut, Wait
from agyd.protocol.mesh import ClearInbox

PEOPLE = "abc"
people, rooms = st.sampled_from(PEOPLE), st.sampled_from("xy")
words = st.text(st.characters(codec="utf-8", exclude_characters="@`~["), max_size=20)
AT_ONCE = 1e-6


@pytest.mark.thorough
def test_the_daemon_agrees_with_the_model(world):
    agyd, runs = world.client(), itertools.count()

    class Mesh(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.run = next(runs)
            self.unread = {who: [] for who in PEOPLE}
            self.posts = defaultdict(list)
            self.cursors = defaultdict(dict)
            self.followers = defaultdict(set)
            self.callers = defaultdict(set)  # By room and by who owes them an answer.
            self.serial = itertools.count()
            for who in PEOPLE:
                agyd.listen(self.name(who))

        def name(self, letter):
            return f"{letter}{self.run}"

        def take(self, read):
            try:
                return [message.text for message in read().messages]
            except TimedOut:
                return []

        @rule(sender=people, to=people, text=words)
        def send(self, sender, to, text):
            text = f"{next(self.serial)} {text}"
            agyd.send(self.name(to), text, self.name(sender))
            self.unread[to].append(text)

        @rule(who=people)
        def wait(self, who):
            assert self.take(lambda: agyd.wait(self.name(who), AT_ONCE)) == self.unread[who]
            self.unread[who] = []

        @rule(who=people)
        def die_before_confirming(self, who):
            if self.unread[who]:
                stream = agyd.stream(Wait(self.name(who)))
                next(stream)
                stream.close()

        @rule(who=people)
        def clear(self, who):
            assert agyd.call(ClearInbox(self.name(who))).count == len(self.unread[who])
            self.unread[who] = []

        @rule(sender=people, room=rooms, calls=st.sampled_from([*PEOPLE, "all", ""]), text=words)
        def post(self, sender, room, calls, text):
            mention = "" if not calls else "@all" if calls == "all" else f"@{self.name(calls)}"
            text = f"{next(self.serial)} {mention} {text}"
            self.posts[room].append((sender, text))
            assert agyd.post(self.name(room), text, self.name(sender)).seq == len(self.posts[room])
            self.cursors[room].setdefault(sender, 0)
            called = set(self.cursors[room]) if calls == "all" else set(calls)
            is_for_others = calls not in ("", "all", sender)
            answered = {who for who in self.callers[room, sender] if who in called or not is_for_others}
            self.callers[room, sender] -= answered
            for who in (called | answered | self.followers[room]) - {sender}:
                self.unread[who].append(text)
                self.callers[room, who] |= {sender} if who in called else set()

        @rule(who=people, room=rooms, follow=st.booleans())
        def peek(self, who, room, follow):
            backlog = [text for by, text in self.posts[room][self.cursors[room].setdefault(who, 0) :] if by != who]
            assert self.take(lambda: agyd.read_thread(self.name(room), self.name(who), AT_ONCE, follow)) == backlog
            self.cursors[room][who] = len(self.posts[room])
            self.unread[who] = [text for text in self.unread[who] if text not in backlog]
            self.followers[room] |= {who} if follow else set()

        @rule(who=people, room=rooms)
        def leave(self, who, room):
            agyd.leave_thread(self.name(room), self.name(who))
            self.cursors[room].setdefault(who, 0)
            self.followers[room].discard(who)

        @invariant()
        def counts_agree(self):
            counts = {peer.name: peer.unread for peer in agyd.list_peers().peers}
            assert [counts[self.name(who)] for who in PEOPLE] == [len(self.unread[who]) for who in PEOPLE]

    quick = settings(max_examples=15, stateful_step_count=40, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Mesh, settings=quick)
