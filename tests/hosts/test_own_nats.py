"""A NATS server or cluster that the user runs."""

import contextlib
import json
import os
import re
import signal
import time

import anyio
import nats.errors
import pytest

from agyd.hosts import broker
from agyd.hosts.membership import Invitation, Membership, check_urls
from agyd.hosts.nats_server import make_certificate
from agyd.protocol.errors import BadInput, HostUnreachable
from tests.harness import PATIENCE, free_port, until
from tests.hosts.fleet import nats_server, take
from tests.hosts.test_wire import letter, packet


class OwnNats:
    """Two hosts, which are told of the first `known` servers. The `guests` are invited, and have yet to join."""

    def __init__(self, fleet, size, known, guests=()):
        self.desk, box = fleet.machine(), fleet.machine()
        self.ports, self._routes = ([free_port() for _ in range(size)] for _ in range(2))
        urls = [f"nats://127.0.0.1:{port}" for port in self.ports[:known]]
        started = self.desk.ctl("hub", "start", "--name", "desk", "--url", ",".join(urls), "--replicas", size)
        assert "hub config" in started.stderr
        self.tokens = {host: self.desk.out("hub", "invite", host) for host in ("box", *guests)}
        (self.desk.root / "agyd.conf").write_text(self.desk.out("hub", "config"))
        self.servers = {f"s{number}": self._serve(number, port) for number, port in enumerate(self.ports)}
        self.here, self.there = self.desk.client(), box.client()
        until(lambda: self.here.hub_status().connected)
        box.ctl("hub", "join", "--url", ",".join(reversed(urls)), input=self.tokens["box"])

    def _serve(self, number, port):
        peers, folder = [f"nats://127.0.0.1:{each}" for each in self._routes], self.desk.root / f"s{number}"
        cluster = f'cluster {{name: c, listen: "127.0.0.1:{self._routes[number]}", routes: {json.dumps(peers)}}}'
        own = f'listen: "127.0.0.1:{port}"\nserver_name: s{number}\njetstream {{store_dir: "{folder}"}}'
        (config := folder.with_suffix(".conf")).write_text(f"{own}\n{cluster * (len(peers) > 1)}\ninclude ./agyd.conf")
        return self.desk.spawn([nats_server(), "-c", config, "-l", f"{config}.log"])

    def ask(self, subject):
        """As the administrator. Empty while there is no leader to answer."""

        async def request(known):
            async with broker.connection(known.own.access, broker.ADMIN, known.hub.admin_password) as admin:
                with contextlib.suppress(nats.errors.Error):
                    return json.loads((await admin.request(f"$JS.API.{subject}", timeout=2)).data)
            return {}

        try:
            return anyio.run(request, Membership.load(self.desk.paths.membership))
        except HostUnreachable:  # On a busy machine, a server may hang up before this has signed in.
            assert self.servers["s0"].poll() is None, self.servers["s0"].communicate()
            return {}

    def leader_away_from_the_hosts(self, kind, name):
        deadline = time.monotonic() + 2 * PATIENCE
        while (leader := until(lambda: self.ask(f"{kind}.INFO.{name}").get("cluster", {}).get("leader"))) == "s0":
            assert time.monotonic() < deadline
            self.ask(f"{kind}.LEADER.STEPDOWN.{name}")
        return self.servers[leader]

    def carries_mail_through(self, fault):
        self.there.send("user@desk", "first")
        fault()
        self.there.send("user@desk", "second")
        assert [each.text for each in take(self.here, "user", 2)] == ["first", "second"]


def test_it_serves_with_the_printed_configuration(fleet):
    server = OwnNats(fleet, size=1, known=1)
    server.carries_mail_through(lambda: None)
    assert server.ask("STREAM.INFO.IN_box")["config"]["max_bytes"] == 64 * 1024 * 1024


def test_a_revoked_host_that_can_still_connect_is_ignored(fleet):
    server = OwnNats(fleet, size=1, known=1)
    own = Invitation.in_token(server.here.invite_host("box").token)
    server.here.revoke_host("box")

    async def write():
        async with broker.connection(own.access, broker.user_of("box"), own.password) as client:
            await client.request("mail.desk.box", packet(0, (1, letter("too late"))), 30)

    anyio.run(write)
    until(lambda: server.ask("STREAM.INFO.IN_desk")["state"]["messages"] == 0, "desk to take the packet")
    assert not server.here.inbox().messages


def test_a_token_passes_on_the_certificates_that_vouch_for_the_servers(fleet):
    desk = fleet.machine()
    certificate = make_certificate(desk.root / "keys")
    address = f"tls://127.0.0.1:{free_port()}"
    desk.ctl("hub", "start", "--name", "desk", "--url", address, "--ca", desk.root / "keys/cert.pem")
    assert Invitation.in_token(desk.out("hub", "invite", "box")).access == broker.Access([address], certificate)


@pytest.mark.thorough
def test_a_cluster_may_lose_any_of_the_servers_that_hosts_know(fleet):
    cluster = OwnNats(fleet, size=3, known=3)
    cluster.carries_mail_through(cluster.servers["s0"].kill)


@pytest.mark.thorough
def test_what_a_failing_leader_swallowed_is_sent_to_the_next(fleet):
    cluster = OwnNats(fleet, size=3, known=1)
    leader = cluster.leader_away_from_the_hosts("STREAM", "IN_desk")
    cluster.carries_mail_through(lambda: leader.send_signal(signal.SIGSTOP))


@pytest.mark.thorough
def test_a_request_for_mail_that_a_failing_leader_swallowed_is_put_to_the_next(fleet):
    cluster, sent = OwnNats(fleet, size=3, known=1), []
    leader = cluster.leader_away_from_the_hosts("CONSUMER", "IN_desk.d")
    until(lambda: cluster.ask("CONSUMER.INFO.IN_desk.d").get("num_waiting"), "desk to ask for mail")

    def has_all_that_it_asked_for():
        sent.append(cluster.there.send("user@desk", "filler"))
        return cluster.ask("CONSUMER.INFO.IN_desk.d").get("num_waiting") == 0

    os.kill(cluster.desk.daemon_pid, signal.SIGSTOP)
    until(has_all_that_it_asked_for)
    leader.send_signal(signal.SIGSTOP)
    os.kill(cluster.desk.daemon_pid, signal.SIGCONT)
    cluster.there.send("user@desk", "last")
    assert take(cluster.here, "user", len(sent) + 1)[-1].text == "last"


@pytest.mark.thorough
def test_a_new_leader_costs_no_host_its_connection(fleet):
    cluster = OwnNats(fleet, size=3, known=1)
    leader = cluster.leader_away_from_the_hosts("CONSUMER", "IN_desk.d")
    until(lambda: cluster.ask("CONSUMER.INFO.IN_desk.d").get("num_waiting"), "desk to ask for mail")
    connections = cluster.desk.paths.log.read_text().count("connected to the hub")
    cluster.carries_mail_through(leader.kill)
    assert cluster.desk.paths.log.read_text().count("connected to the hub") == connections


@pytest.mark.parametrize(
    "address", ["hub.example", "192.0.2.1", "127.0.0.1.example", "localhost.example", "[2001:db8::1]"]
)
def test_an_address_that_is_not_on_loopback_always_has_tls(address):
    with pytest.raises(BadInput, match="in the clear"):
        check_urls(f"tls://a.example, nats://{address}")
    assert check_urls(address) == [f"tls://{address}:4222"]
    assert broker.Access([f"nats://{address}:4222"]).tls()  # As an earlier release may have stored it.


@pytest.mark.parametrize("address", ["127.0.0.1", "localhost", "[::1]"])
def test_an_address_on_loopback_needs_no_tls(address):
    assert broker.Access(check_urls(f"{address},nats://{address}")).tls() is None


def test_a_server_that_offers_no_tls_is_not_given_the_password(fleet):
    cluster = OwnNats(fleet, size=1, known=1)
    [url] = cluster.here.hub_status().urls
    token = cluster.here.invite_host("box").token
    assert "offers no TLS" in fleet.machine().refused("hub", "join", "--url", url.replace("nats:", "tls:"), input=token)


@pytest.mark.parametrize("prefix", ["$JS.ACK", "$JS.ACK._.ACCOUNTHASH", "$JS.ACK.domain.ACCOUNTHASH"])
def test_a_host_acknowledges_its_own_mail_in_either_form_of_subject(prefix):
    [user] = [json.loads(line) for line in broker.account("a", {"box": "b"}).splitlines() if "agyd-box" in line]
    allowed = [re.escape(each).replace(r"\*", "[^.]+").replace(">", ".+") for each in user["permissions"]["publish"]]
    for host, is_own in (("box", True), ("desk", False)):
        subject = f"{prefix}.IN_{host}.d.1.7.7.1700000000.0"
        assert broker.is_ack_subject(subject, "box") is is_own
        assert any(re.fullmatch(pattern, subject) for pattern in allowed) is is_own
