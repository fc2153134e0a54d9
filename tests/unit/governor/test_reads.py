import os

import pytest

SPILL = "{SYS}/steps/4/output.txt"
LOG = "{SYS}/tasks/task-7.log"


def bounds(start, end):
    return {key: value for key, value in (("StartLine", start), ("EndLine", end)) if value is not None}


@pytest.mark.parametrize(
    ("name", "content", "asked", "changed"),
    [
        ("a.py", 800, (None, None), (None, None)),
        ("a.py", 801, (None, None), (1, 150)),
        ("a.py", ("x" * 200 + "\n") * 300, (None, None), (1, 150)),
        ("a.py", 3000, (1001, 1800), (None, None)),
        ("a.py", 3000, ("1001", "1801"), (None, 1150)),
        ("a.py", 3000, (2500, 99_999), (None, None)),
        ("a.py", 3000, (2900, None), (None, None)),
        ("a.py", 3000, (None, 100), (None, None)),
        ("a.py", 3000, (None, 2000), (1851, None)),
        ("a.py", 3000, (9000, None), (None, None)),
        ("src/skills/a.py", 3000, (None, None), (1, 150)),
        ("docs/AGENTS.md", 3000, (None, None), (None, None)),
        ("{HOME}/.gemini/antigravity-cli/mcp/agyd/tool.json", 3000, (None, None), (None, None)),
        ("{BRAIN}/plan.md", 3000, (None, None), (None, None)),
        ("a.PDF", 3000, (None, None), (None, None)),
        ("picture", "\0\n" * 3000, (None, None), (None, None)),
        (SPILL, 150, (None, None), (None, None)),
        (SPILL, 400, (1, 300), (None, 150)),
        (LOG, 400, (None, None), (251, 400)),
        (LOG, 400, (1, 300), (None, 150)),
    ],
    ids=lambda value: str(value)[:24].replace("\0", ""),
)
def test_only_a_large_read_without_useful_bounds_is_cut(agent, name, content, asked, changed):
    agent.turn_on("reads")
    verdict = agent.read(str(agent.write(name, content)), **bounds(*asked))
    assert verdict.changes == bounds(*changed)
    assert (verdict.decision, bool(verdict.saving.bytes)) == (("rewrite", True) if any(changed) else ("pass", False))


@pytest.mark.parametrize("profile", ["balanced", "strict"])
@pytest.mark.parametrize("offset", ["ContentOffset", "ByteOffset"])
def test_a_read_with_an_offset_is_never_narrowed(agent, profile, offset):
    agent.turn_on("reads")
    agent.be(profile=profile)
    assert agent.read(str(agent.write("a.py", 3000)), **{offset: 46_080}).decision == "pass"


def test_a_log_too_long_to_count_is_cut_to_its_start(agent):
    agent.turn_on("reads")
    os.truncate(agent.write(LOG, 3000), 1 << 40)
    assert agent.read(LOG).changes == bounds(1, 150)


def test_what_is_no_regular_file_is_left_to_agy(agent):
    agent.turn_on("reads")
    os.mkfifo(agent.workspace / "fifo")
    for path in ("{WS}/fifo", "{WS}", "/dev/zero", "/a\0b", "/" + "x" * 9000):
        assert agent.read(path).decision == "pass"


def test_the_same_read_over_and_over_trips_the_breaker(agent):
    path = str(agent.write("a.py", 5))
    assert [agent.read(path).decision for _ in range(8)] == ["pass"] * 3 + ["deny"] * 4 + ["ask"]


@pytest.mark.parametrize("between", ["edit", "call", "range"])
def test_anything_in_between_makes_a_read_new(agent, between):
    path = str(agent.write("a.py", 5))
    for turn in range(6):
        if between == "edit":
            agent.write("a.py", 6 + turn)
        elif between == "call":
            agent.call("search_web")
        assert agent.read(path, StartLine=turn if between == "range" else 1).decision == "pass"


@pytest.mark.parametrize(
    ("name", "lines", "asked", "decision"),
    [
        ("a.py", 3000, (851, 1000), "pass"),
        ("a.py", 3000, (850, 1000), "deny"),
        ("a.py", 3000, (None, None), "deny"),
        ("a.py", 400, (None, None), "deny"),
        ("a.py", 400, (1, 399), "deny"),
        ("a.py", 400, (1, 400), "pass"),
        ("a.py", 400, (1, 401), "pass"),
        ("a.py", 801, (1, 801), "deny"),
        ("a.py", 35, (None, None), "pass"),
        ("a.png", 3000, (None, None), "pass"),
        ("SKILL.md", 3000, (None, None), "pass"),
        (SPILL, 400, (1, 400), "deny"),
        (SPILL, 400, (1, 150), "pass"),
    ],
)
def test_strict_permits_a_slice_or_an_audit(agent, name, lines, asked, decision):
    agent.be(profile="strict")
    verdict = agent.read(str(agent.write(name, lines)), **bounds(*asked))
    assert verdict.decision == decision
    assert "rtk" not in verdict.reason and "waymark" not in verdict.reason


def test_strict_names_waymark_where_it_is_configured(agent):
    agent.be(profile="strict")
    config = '\ufeff{"mcpServers": { // mine\n "waymark-engine": {"url": "a://b"},}}'
    agent.write("{HOME}/.gemini/config/mcp_config.json", config)
    assert "waymark_ask" in agent.read(str(agent.write("a.py", 400))).reason


def test_a_native_search_of_the_brain_passes_in_strict_if_it_shows_no_line_of_a_transcript(agent):
    def search(**args):
        return agent.call("grep_search", SearchPath="{BRAIN}", Query="x", **args).decision

    agent.be(profile="strict")
    assert search(MatchPerLine=True) == "deny"
    assert search(MatchPerLine=True, Includes=["*.md"]) == search(MatchPerLine=False) == search() == "pass"


def test_a_return_for_what_was_cut_is_charged_to_the_cut(agent):
    agent.turn_on("reads")
    path = str(agent.write("a.py", 3000))
    assert agent.read(path, **bounds(151, 800)).saving.requests == 0
    cut, rest = agent.read(path), agent.read(path, **bounds(151, 800))
    assert "lines 1-150 of 3000" in cut.reason and rest.answer() == b""
    assert cut.saving.bytes > 0 > (cut.saving + rest.saving).bytes and rest.saving.requests == -1
