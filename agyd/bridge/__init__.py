"""The bridge joins the mesh to agent-peer, Claude Code and Codex. Their formats are known here and nowhere else.

Read it in this order:

1. `service.py` puts the parts together, and lists the jobs that run in the background.
2. `registry.py` and `foreign_peers.py` bring the other products' sessions into the directory.
3. `endpoints.py` and `holders.py` show agyd's sessions to them, and `inbound.py` takes what they send.
4. `socket_door.py` and `codex_door.py` reach them, and `claude_mail.py` checks that Claude Code has read its mail.
5. `shared_threads.py` and `inboxes.py` keep agent-peer's files in step, if it is in use.
"""
