"""Benchmark patterns, and rules that compare paths when a workspace is reached through a link."""

import pytest

from agyd.protocol.policy import GovernorSettings

CASES = "suite/math/hard/cases.json"


@pytest.mark.parametrize(
    ("patterns", "protected"),
    [
        *((pattern, True) for pattern in ("suite/**/*.json", "suite/**/hard/**", "**/hard/", "./suite/", "SUITE")),
        *((pattern, True) for pattern in ("{WS}/suite/", "{WS}/suite/*/hard/*.json", "{WS}/" + CASES, "*.json")),
        *((pattern, True) for pattern in ("~/link/suite/", "../ws/suite", "suite/**/math/hard/cases.json")),
        *((pattern, False) for pattern in ("suite/*.json", "/math/", "cases.json/", "{WS}/other/", "./math")),
        ("suite/ !suite/**/cases.json", False),
        ("suite/ !{WS}/suite/math/", False),
    ],
)
def test_a_pattern_protects_what_it_names(agent, patterns, protected):
    agent.write(CASES, 1)
    (agent.home / "link").symlink_to(agent.workspace)
    agent.settings = GovernorSettings(benchmark_patterns=tuple(map(agent.fill, patterns.split())))
    assert agent.call("edit_file", Path=CASES).decision == ("ask" if protected else "pass")
    assert not protected or agent.run("rm -r suite").decision == "ask"


def test_a_pattern_can_name_a_folder_outside_the_workspace_or_among_generated_files(agent):
    agent.settings = GovernorSettings(benchmark_patterns=("~/data/held-out/", "build/golden/", "*.json"))
    for name in ("{HOME}/data/held-out/a", "build/golden/a", "build/a.json"):
        agent.write(name, 1)
    commands = ("rm -r ~/data", "rm build/golden/a", "rm -r build", "rm build/a.json")
    assert [agent.run(command).decision for command in commands] == ["ask", "ask", "ask", "pass"]


@pytest.mark.parametrize("pattern", ["suite\\math", "suite/*.{json,csv}", "$HOME/data/", "^eval.*", "case[0-9.json"])
def test_a_pattern_that_could_match_nothing_is_refused(pattern):
    with pytest.raises(ValueError, match="benchmark_patterns"):
        GovernorSettings(benchmark_patterns=(pattern,))


@pytest.fixture
def linked(agent):
    """Makes calls whose payloads name both workspaces by links, in a folder that default patterns would match."""
    links = agent.home / "ground_truth/benchmarks/.cache"
    links.mkdir(parents=True)
    for name in ("benchmarks/cases.json", "src/a.py", "../lib/eval_main.py", "../lib/b.py", "../shared/rubric.txt"):
        agent.write(name, 1)
    (agent.workspace / "benchmark").symlink_to("../shared")
    (links / "0").symlink_to(agent.workspace)
    (links / "1").symlink_to(agent.workspace.parent / "lib")

    def call(tool, **args):
        args = {key: value.replace("{L}", str(links)) for key, value in args.items()}
        return agent.judge(agent.payload(tool, args, cwd=f"{links}/0", workspacePaths=[f"{links}/0", f"{links}/1"]))

    return call


@pytest.mark.parametrize(
    ("command", "protected"),
    [
        *((f"rm {top}benchmarks/cases.json", True) for top in ("", "{L}/0/", "{WS}/", "{L}/1/../ws/")),
        *((f"rm -r {folder}", True) for folder in (".", "{L}/1/", "../lib", "{L}/0/../lib/*", "benchmark/*")),
        ("cd {L}/0 && rm ../lib/eval_main.py", True),
        ("cd {L}/0 && cd ../1 && rm eval_main.py", True),
        ("git -C {L}/1 rm -r .", True),
        ("find {L}/1/ -name '*.py' -delete", True),
        ("echo > {L}/0/benchmark/rubric.txt", True),
        ("rm src/a.py {L}/0/src/a.py {L}/1/b.py", False),
        ("rm -r {L}/1", False),
    ],
)
def test_protection_holds_through_links_and_a_links_own_path_trips_nothing(linked, command, protected):
    assert (linked("run_command", CommandLine=command).decision == "ask") == protected


def test_every_spelling_of_a_file_is_one_file(agent, linked):
    spellings = ["src/a.py", "{L}/0/src/a.py", "{WS}/src/a.py", "{L}/1/../ws/src/a.py"]
    writes = [linked("edit_file", Path=path) for path in spellings]
    writes.append(linked("run_command", CommandLine="sed -i s/a/b/ {L}/0/src/a.py 2>/dev/null >{HOME}/out"))
    assert {verdict.edits for verdict in writes} == {(f"{agent.workspace}/src/a.py",)}
    assert [linked("read_file", Path=path).rules for path in spellings] == [(), (), (), ("repeats",)]
    assert linked("edit_file", Path="{L}/0/../lib/eval_main.py").decision == "ask"


@pytest.mark.parametrize("folder", ["scoring", "evaluator", "evaluators", "evaluation", "prompt_templates"])
def test_a_folder_with_an_ordinary_name_is_no_benchmark(agent, folder):
    agent.write(f"{folder}/rules.py", 1)
    assert agent.run(f"rm {folder}/rules.py").decision == "pass"
