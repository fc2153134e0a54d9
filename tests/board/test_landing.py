"""From a plan to commits: what lands, and what the user's repository is spared."""

from tests.board.driving import BRANCH, task


def users_side(world):
    refs = world.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    kept = {name: (world.project / name).read_bytes() for name in (".git/index", ".git/HEAD", ".git/config")}
    files = {path.name: path.read_text() for path in world.project.iterdir() if path.is_file()}
    return [ref for ref in refs if BRANCH not in ref], kept, files


def test_a_plan_lands_in_order_as_exactly_the_commits_that_were_tested(world, board):
    seen, remote = world.root / "seen", world.root / "remote.git"
    world.git("init", "-q", "--bare", remote), world.git("remote", "add", "origin", remote)
    (world.project / "tracked.txt").write_text("edited\n"), (world.project / "staged").write_text("s")
    world.git("add", "staged")
    before = users_side(world)
    board.plan(
        task("parser", "!run cat lexer.txt > parser.txt", after="lexer", check="grep -q tokens parser.txt"),
        task("lexer", "!write lexer.txt tokens", "!run git push origin HEAD:refs/heads/x", "!say Use lex()."),
        brief="Write in the house style.",
        gate=f'test -z "$(git status --porcelain --ignored)" && git rev-parse HEAD >> {seen}',
    )
    report = board.run()

    commits = world.git("rev-list", "--reverse", BRANCH).split()
    assert seen.read_text().split() == commits and board.landed() == ["lexer", "parser"]
    assert [report.lexer["commit"], report.parser["commit"]] == commits[1:]
    assert (report.lexer["attempts"], report.lexer["tokens"], report["state"]) == (1, 300, "ended")
    assert world.git("log", "-1", "--format=%b", commits[1]).split("\n\n")[:2] == [
        "Use lex().",
        "Agyd-Task: plan/lexer",
    ]
    first, second = world.prompts()
    assert "house style" in first and all(each in second for each in ("> Use lex().", "`grep -q tokens parser.txt`"))
    assert users_side(world) == before and world.git("for-each-ref", cwd=remote) == ""
    assert "uncommitted changes" in report["warnings"][0]
    assert board.worktrees() == [] and world.json("status")["workers"] == []
    assert board.notices() == ["Board plan has ended: 2 landed.\nThe report: agyctl board status plan"]

    assert board.run().states == report.states
    assert (len(world.prompts()), seen.read_text().split(), len(board.notices())) == (2, commits, 1)


def test_a_failed_check_goes_back_to_its_author_whatever_the_author_claimed(world, board):
    board.rules({"wanted 42": ["write answer 42", "say Now it is 42."]})
    check = "grep -q 42 answer || { seq 500; echo wanted $((6 * 7)); exit 1; }"
    board.plan(task("a", "!write answer 41", "!say All tests pass. COMPLETE", check=check))
    report = board.run()
    assert (report.a["attempts"], report.a["report"], board.landed()) == (2, "Now it is 42.", ["a"])
    first, second = world.agy_records("prompt")
    assert first["conversation"] == second["conversation"]
    assert "> 500\n> wanted 42" in second["text"] and "> 100\n" not in second["text"]
