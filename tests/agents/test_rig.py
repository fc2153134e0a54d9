"""The rig itself, with no agyd between it and the programs."""

import pytest

pytestmark = pytest.mark.thorough


def test_claude_code_sees_the_world_and_nothing_else_in_tmp(rig, world):
    rig.use("claude")
    done = world.run(["claude", "-p", "--allowedTools=Bash"], input="!run touch here /tmp/there")
    assert done.returncode == 0, done.stderr
    assert (world.project / "here").exists() and (world.top / "run/private-tmp/there").exists()
