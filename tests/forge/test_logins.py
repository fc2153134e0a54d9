"""Which token goes to which server."""

import os

import pytest

from agyd.forge import logins
from agyd.protocol.errors import ForgeError

ALL = {
    "GH_TOKEN": "dummy-gh",
    "GH_HOST": "work.example",
    "GH_ENTERPRISE_TOKEN": "dummy-enterprise",
    "GITEA_URL": "https://tea.example:3000/git/",
    "GITEA_TOKEN": "dummy-gitea",
    "FORGEJO_URL": "jo.example",
    "FORGEJO_TOKEN": "dummy-forgejo",
    "PATH": "/nowhere",
}


@pytest.mark.parametrize(
    ("remote", "token", "api"),
    [
        ("https://github.com/a/b", "dummy-gh", "https://api.github.com"),
        ("https://me:dummy@GitHub.com/a/b.git/", "dummy-gh", "https://api.github.com"),
        ("git@github.com:a/b.git", "dummy-gh", "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/a/b.git", "dummy-gh", "https://api.github.com"),
        ("git@work.example:a/b", "dummy-enterprise", "https://work.example/api/v3"),
        ("https://tea.example:3000/git/a/b.git", "dummy-gitea", "https://tea.example:3000/git/api/v1"),
        ("ssh://git@tea.example:2222/a/b.git", "dummy-gitea", "https://tea.example:3000/git/api/v1"),
        ("https://jo.example/a/b", "dummy-forgejo", "https://jo.example/api/v1"),
    ],
)
async def test_a_remote_gets_the_token_of_its_own_server(remote, token, api):
    login = await logins.find(remote, ALL)
    assert (login.token, login.api, login.repository) == (token, api, "a/b") and token not in repr(login)


@pytest.mark.parametrize(
    "remote",
    [
        "https://other.example/a/b",
        "https://github.com.other.example/a/b",
        "https://github.com:dummy-password@other.example/a/b",
        "http://github.com/a/b",
        "https://github.com:8443/a/b",
        "https://github.com/../b",
        "https://tea.example/git/a/b",
        "https://tea.example:3000/a/b",
        "/srv/a/b.git",
    ],
)
async def test_any_other_remote_gets_none(remote):
    with pytest.raises(ForgeError) as raised:
        await logins.find(remote, ALL)
    assert "dummy" not in str(raised.value)


async def test_a_token_that_names_no_server_or_fits_no_header_is_not_used():
    with pytest.raises(ForgeError, match="GITEA_URL"):
        await logins.find("https://tea.example/a/b", {"GITEA_TOKEN": "dummy", "PATH": "/nowhere"})
    with pytest.raises(ForgeError, match=r"^GH_TOKEN is not a token"):
        await logins.find("https://github.com/a/b", {"GH_TOKEN": "dummy\nmore"})


async def test_the_real_gh_gives_its_login_only_for_the_host_that_it_has_it_for(tmp_path):
    from tests.forge.gitea import PROGRAM

    if not PROGRAM.with_name("gh").exists():
        pytest.skip("gh is not installed")
    (tmp_path / "config.yml").write_text('version: "1"\n')  # Or gh would ask the server for the user's name.
    (tmp_path / "hosts.yml").write_text("work.example:\n  oauth_token: dummy-stored\n  user: me\n")
    env = {"PATH": f"{PROGRAM.parent}:{os.defpath}", "HOME": str(tmp_path), "GH_CONFIG_DIR": str(tmp_path)}
    env |= {"GH_ENTERPRISE_TOKEN": "dummy-enterprise", "GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false"}
    env |= {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/none"}
    assert (await logins.find("git@work.example:a/b", env)).token == "dummy-stored"
    with pytest.raises(ForgeError, match=r"no login for other\.example"):
        await logins.find("git@other.example:a/b", env)
