"""A forge is the service that has a repository's issues, pull requests and checks: GitHub, Gitea or Forgejo.

Read it in this order:

1. `interface.py` has all that the rest of agyd can ask of one, and the records that come back.
2. `logins.py` finds the forge behind a git remote, and the user's token for that very host. `connection.py` opens it.
3. `github.py` and `gitea.py` have what differs between the two, and `rest.py` what does not.
4. `transport.py` makes the requests, through pages and rate limits.
5. `visible_text.py` takes out of people's text whatever the forge's page would not show.
"""
