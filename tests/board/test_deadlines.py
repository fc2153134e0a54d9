"""Reading a deadline on the caller's clock, and the plan's other limits."""

from datetime import datetime

import pytest

from agyd.board.model.board import BoardRow
from agyd.board.model.deadlines import deadline_from
from agyd.plans.parser import parse
from agyd.protocol.errors import BadInput
from agyd.system import power
from agyd.system.time_zone import zone_of


@pytest.mark.parametrize(
    "zone", ["America/New_York", ":/usr/share/zoneinfo/America/New_York", "EST5EDT,M3.2.0,M11.1.0"]
)
def test_a_time_of_day_is_the_next_that_the_callers_clock_shows(zone):
    for text, now, hours in [
        ("07:00", "2026-06-01T23:00-04:00", 8),
        ("7:00", "2026-06-01T06:00-04:00", 1),
        ("07:00", "2026-06-01T07:00-04:00", 24),
        ("07:00", "2026-03-07T23:00-05:00", 7),  # The clocks go forward in the night.
        ("07:00", "2026-10-31T23:00-04:00", 9),  # They go back.
        ("8h", "2026-10-31T23:00-04:00", 8),
        ("02:30", "2026-03-08T01:00-05:00", 1.5),  # No clock shows that time.
        ("01:30", "2026-11-01T01:45-04:00", 0.75),  # It comes once more.
    ]:
        start = datetime.fromisoformat(now).timestamp()
        assert deadline_from(text, start, zone_of({"TZ": zone})).at - start == hours * 3600, (text, now)


def test_the_warning_grows_with_the_time_given():
    deadlines = [deadline_from(text, 0, zone_of({"TZ": "nonsense"})) for text in ("20s", "20m", "1h", "8h")]
    assert [each.at - each.wrap_up_at for each in deadlines] == [5, 300, 600, 2880]


def test_an_answer_in_the_morning_is_not_stopped_by_last_nights_deadline():
    row = BoardRow(
        "key", "plan", "/", "/plan.md", "user", "base", "ended", deadline=deadline_from("8h", 0, zone_of({}))
    )
    assert (row.reopened(3600).deadline, row.reopened(9 * 3600).deadline) == (row.deadline, None)


def test_a_wrong_limit_is_refused_and_an_estimate_stays_prose():
    body = "\n## a: Do it\n\nEffort: high\nDeadline: Friday\n\nWrite it.\n"
    plan = parse(f'+++\ngate = "true"\ndeadline = "07:00"\nreserve = "20%"\nbudget = "$20"\n+++{body}', "plan.md")
    assert (plan.options.budget, plan.options.effort) == ("$20", None) and "Effort: high" in plan.tasks[0].body
    for line in ('deadline = "25:00"', 'deadline = "7"', 'reserve = "20"', 'reserve = "100%"', 'budget = "$0"'):
        with pytest.raises(BadInput, match="Write"):
            parse(f'+++\ngate = "true"\n{line}\n+++{body}', "plan.md")


@pytest.mark.parametrize(
    ("cgroup", "answer", "remedy"),
    [
        ("user@1000.service/app.slice/agyd.service", "Linger=no", "loginctl enable-linger"),
        ("user@1000.service/app.slice/agyd.service", "Linger=yes", ""),
        ("session-4.scope", "KillUserProcesses=no", ""),
        ("session-4.scope", "KillUserProcesses=yes", "loginctl enable-linger && agyctl daemon stop && agyctl install"),
        ("", "", ""),
    ],
)
def test_a_logout_is_warned_of_only_where_it_would_end_the_daemon(monkeypatch, tmp_path, cgroup, answer, remedy):
    (loginctl := tmp_path / "loginctl").write_text(f"#!/bin/sh\necho {answer}\n")
    loginctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert power.how_to_outlive_logout(f"0::/user.slice/user-1000.slice/{cgroup}\n") == remedy
