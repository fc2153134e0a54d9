"""This package joins several machines through a hub. It holds all that speaks NATS.

Read it in this order:

1. `service.py` is what the rest of the daemon sees, and `hub.py` serves the `hub` commands.
2. `broker.py` names the subjects and streams, `frames.py` declares what hosts say, and `link.py` stays connected.
3. `outbox.py` moves items between two ledgers. `outgoing_mail.py` and `incoming_mail.py` are its two ends.
4. `routing.py` picks a request's host. `rpc_client.py` and `rpc_server.py` carry the call.
5. `member.py` puts those parts together, and decides what other hosts may ask.
"""
