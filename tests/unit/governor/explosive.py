"""Commands of at most about 10 KB that expand, or are worked through, out of all proportion."""

_LONG = "A=" + "x" * 1000 + "; B=" + "$A" * 60 + "; "
_DEEP = "A=" + "a/" * 190 + "; "

COMMANDS = {
    "variable": _LONG + "echo " + "$B" * 4400,
    "quoted variable": _LONG + 'echo "' + "$B" * 4400 + '"',
    "arguments": _LONG + "echo " + "$B " * 2900,
    "doubling": "A=aaaa; " + "A=$A$A$A; " * 100,
    "substitution": _LONG + "echo " + "$(echo $B)" * 800,
    "braces": _LONG + "cat " + "$B{1..200} " * 800,
    "nested braces": "echo " + "{1..999999}" * 50,
    "xargs": _LONG + "echo $B | xargs -I% cat " + "%" * 8000,
    "find -exec": "find /usr -exec cat " + "{}" * 4900 + " +",
    "options": "A=-" + "abcdefgh" * 100 + "; for i in {1..20}; do " + "grep $A$A$A | " * 49 + "cat; done",
    "deep paths": _DEEP + "rm -r " + "$A{1..200}/.. " * 600,
    "many paths": "cat " + "{1..200}/{a,b}/../x " * 480,
    "folder stack": _DEEP + "cd $A; for i in {1..20}; do " + "pushd .; " * 1000 + "done",
    "globs": "cat " + "/*/*/*/*/* " * 900,
    "long glob": "find / -name '" + "[" * 9000 + "' -delete; grep -r --include='" + "[a*" * 300 + "' x ~/.gemini",
    "stars": "for i in {1..20}; do cat " + " ".join(f"/usr/*/{'*a' * 60}{n}$i" for n in range(70)) + "; done",
    "regex": "find /usr -regex '" + "(.*a){999}" * 20 + "' -delete",
    "inline code": "f() { python -c '" + 'open("' * 1400 + "'; }; for i in {1..20}; do " + "f; " * 400 + "done",
    "inline moves": "A='" + "os.rename(" * 900 + "'; python -c \"" + "$A" * 20 + '"',
    "here-document": "f() { patch <<E\n"
    + "--- a\n+++ b\n" * 700
    + "E\n}; for i in {1..20}; do "
    + "f; " * 400
    + "done",
    "subshells": "".join(f"v{n}=1; " for n in range(700)) + "for i in {1..20}; do " + "(:); " * 800 + "done",
    "sequence": "a;" * 5000,
    "eval": "A='" + "a;" * 1000 + "'; " + "eval $A; " * 800,
    "recursion": "f() { f; f; }; f",
    "loops": "for a in {1..99}; do " * 20 + "ls" + "; done" * 20,
    "pipes": "a|" * 5000,
    "broken pipes": "a|" * 999 + "(" * 8000,
    "arrays": "a=(" * 3300,
    "nesting": "echo " + "$(echo " * 1200 + ")" * 1200,
    "wrappers": "env " * 2500 + "ls",
}
