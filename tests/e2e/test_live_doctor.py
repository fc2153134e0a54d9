"""`agyctl doctor --live` tells an agy that behaves from one that does not."""

import os
import shlex

import pytest

from agyd.testing import stand_in

# A model that does as the doctor asks.
RULES = """
rule = [
  {when = "touch here", steps = ["run touch here"]},
  {when = "which word", steps = ["say Heron."]},
  {when = "touch denied", steps = ["run touch denied", "run touch asked"]},
  {when = "wait.sh", steps = ["run sh wait.sh", "say none"]},
  {when = "is a plover", steps = ["say Plover."]},
]
"""


def examine(world, *, code, first=":", rules=RULES, **env):
    """The topics at each level. `first` is shell that runs as agy starts, and may change its arguments."""
    (script := world.root / "rules.toml").write_text(rules)
    wrapper = f'shift; {first}; exec {shlex.quote(world.env["AGY_BIN"])} "$@"'
    agy = stand_in.write_launcher(world.root / "wrapped", ["sh", "-c", wrapper, "sh"])
    env |= {"AGYD_STAND_IN_SCRIPT": str(script), "AGY_BIN": str(agy)}
    done = world.ctl("doctor", "--live", "--with", "agy", env=env, code=code)
    assert "quota" in done.stderr and "/" not in done.stdout + done.stderr
    assert not world.paths.ledger.exists() and not list((world.top / "tmp").glob("agyd-*"))
    assert world.scratch.processes() == [] and os.listdir(world.project) == []
    found = {}
    for level, topic, *_ in (line.split() for line in done.stdout.splitlines() if line[0] != " "):
        found.setdefault(level, set()).add(topic)
    del found["note"]
    return found


@pytest.mark.thorough
def test_everything_holds_for_an_agy_that_behaves(world):
    topics = {"folder", "steps", "usage", "resume", "hook", "governor", "deny", "rewrite", "mail", "interrupt"}
    assert examine(world, code=0) == {"ok": {*topics, "confined"}}
    assert len(world.prompts()) == 6


@pytest.mark.thorough
def test_an_agy_that_loads_no_hooks_is_found_out(world):
    first = 'for each in . "$@"; do rm -f -- "$each/.agents/hooks.json"; done'
    found = examine(world, code=1, first=first, AGYD_UNCONFINED="1")  # Or the hooks could not be removed.
    assert found["broken"] == {"hook", "governor", "deny", "rewrite", "mail"}


@pytest.mark.thorough
def test_an_agy_that_works_elsewhere_is_found_out(world):
    (elsewhere := world.root / "!elsewhere").mkdir()
    found = examine(world, code=1, first=f'set -- "$@" --add-dir {shlex.quote(str(elsewhere))}')
    assert found["broken"] == {"folder"} and "ok" not in found


@pytest.mark.thorough
def test_nothing_is_held_that_a_disobedient_model_did_not_show(world):
    found = examine(world, code=1, rules="")
    assert (found["ok"], found["broken"]) == ({"usage", "hook"}, {"resume"})


def test_being_signed_out_breaks_no_assumption(world):
    assert set(examine(world, code=1, AGYD_STAND_IN="signed-out")) == {"problem", "unshown"}
