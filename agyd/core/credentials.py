"""These pure functions recognise private keys, providers' tokens and the values of `.env` files, and hide them.

Only forms that are unmistakable count. Guessing from how random a word looks would take every checksum for a key.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

LONGEST = 20_000  # No credential has more characters, so pieces of a file need overlap by no more than this.
HIDDEN = "[secret]"

# For each provider, how its tokens begin and how they go on. A search for a fixed beginning is very fast.
_TOKENS = [
    ("an Anthropic key", "sk-ant-", r"[a-z]{3,5}\d\d-[\w-]{20,500}"),
    ("an OpenAI key", "sk-", r"(?:(?:proj|svcacct|admin)-[\w-]{32,500}|[A-Za-z0-9]{32,200})"),
    ("an OpenRouter key", "sk-or-v1-", r"\w{40,200}"),
    ("a Google key", "AIza", r"[\w-]{35}(?![\w+/-])"),
    ("a Google client secret", "GOCSPX-", r"[\w-]{24,100}"),
    ("a Google token", "ya29.", r"[\w.-]{50,2000}"),
    ("a GitHub token", "gh", r"[pousr]_[A-Za-z0-9]{30,255}"),
    ("a GitHub token", "github_pat_", r"\w{40,255}"),
    ("a GitLab token", "glpat-", r"[\w-]{20,255}"),
    ("an AWS key", "AKIA", r"[A-Z0-9]{16}(?![\w+/])"),
    ("an Azure key", "AccountKey=", r"[A-Za-z0-9+/]{86}=="),
    ("a Slack token", "xox", r"[abeprs]-\d{6,20}-[\w-]{10,255}"),
    ("a Slack webhook", "hooks.slack.com/services/", r"T\w{8,20}/B\w{8,20}/\w{20,100}"),
    ("a Stripe key", "sk_live_", r"\w{20,255}"),
    ("a Stripe key", "rk_live_", r"\w{20,255}"),
    ("an npm token", "npm_", r"[A-Za-z0-9]{36}\b"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{50,1000}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{34}\b"),
    ("a Groq key", "gsk_", r"[A-Za-z0-9]{48,100}"),
    ("an xAI key", "xai-", r"[A-Za-z0-9]{60,200}"),
    ("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("a DigitalOcean token", "dop_v1_", r"[0-9a-f]{64}"),
    ("a private key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{58}"),
]
_STARTS_A_WORD = r"(?:(?<![A-Za-z0-9]{0})|(?<=\\[nrt]{0}))"
_BETWEEN_LINES = r"""(?:\\{1,2}[nr]|[\s"'`+,\\>#-]|[A-Z][\w-]{2,20}: [^\n\\]{1,100}+)"""  # In a file or in a string.
_PRIVATE_KEY = (
    rf"-----BEGIN [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----{_BETWEEN_LINES}{{0,200}}+"
    r"""(?P<body>[A-Za-z0-9+/]{24}[A-Za-z0-9+/=\s"'`,\\>#]{0,16000}-----END|"""
    r"(?:[A-Za-z0-9+/=]{24,8000}\s{0,20}){1,200})"
)
_PATTERNS = [("a private key", re.compile(_PRIVATE_KEY))] + [
    (kind, re.compile(rf"{start}{_STARTS_A_WORD.format(start)}(?P<body>{rest})", re.ASCII))
    for kind, beginning, rest in _TOKENS
    for start in [re.escape(beginning)]
]
# AWS's secret keys have no beginning of their own, so they are known by the name that they are given.
_PATTERNS += [
    ("an AWS key", re.compile(rf"""{name}["']?\s{{0,9}}[=:]\s{{0,9}}["']?(?P<body>[A-Za-z0-9+/]{{40}})(?![\w+/])"""))
    for name in ("secret_access_key", "SECRET_ACCESS_KEY")
]
_LINE_OF_A_KEY = re.compile(r"(?<!\\)[A-Za-z0-9+/]{16,}")
_PLACEHOLDER = re.compile(r"x{8}|X{8}|EXAMPLE|[Ee]xample|YOUR|[Yy]our[_-]|(?i:placeholder|redacted)")

_ENV_FILE = re.compile(r"(?:^|/)(?:\.env(?:rc|[._-][^/]*)?|[^/]+\.env)$", re.IGNORECASE)
_SOURCE_FILE = re.compile(r"\.(?:[cm]?[jt]sx?|py|md)$")
_SETTING = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.]*)[ \t]*=[ \t]*(.*)$", re.MULTILINE)
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|(.*?)(?:(?:^|\s)#.*)?$""")
_UNFILLED = re.compile(r"|\$.*|<.*>|\{\{.*|\.\.\.|\*+|x+|todo|change.?(?:me|this).*|your.*|encrypted:.*|ENC\[.*", re.I)
_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)?|PWD|CREDENTIALS?|KEY_BASE)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s$]+)@")
_PLAIN_WORD = re.compile(r"[a-z_-]{0,15}")
_SETTING_IN_PROSE = re.compile(r"""([A-Z][A-Z0-9_]{0,60})=\\?["']?([^\s"'`\\]{1,500})""")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,500}")
_WHOLE_LINE_OF_A_KEY = re.compile(r"(?<!\\)[A-Za-z0-9+/]{60,80}")
_FOLDERS = ("PWD", "OLDPWD")  # These variables name folders, though they end as a password's name does.
_BEGINNINGS = "|".join(re.escape(beginning) for _, beginning, _ in _TOKENS)
_TOKEN_AT_THE_END = re.compile(rf"(?<![A-Za-z0-9])(?:{_BEGINNINGS})(?=[^\s\d]{{0,30}}\d)[\w.+/-]{{10,2000}}\Z")
_SHORTEST_SECRET = 6


class Credential(NamedTuple):
    """A key or a token, and where it is in the text."""

    kind: str  # Such as "a GitHub token".
    start: int
    end: int
    body: str  # Its secret part.

    @property
    def pieces(self) -> list[str]:
        """The words by which it can be recognised in another file, however that breaks or quotes its lines."""
        return _LINE_OF_A_KEY.findall(self.body) if self.kind == "a private key" else [self.body]


class Setting(NamedTuple):
    """A line of an `.env` file that gives a value."""

    name: str
    value: str

    @property
    def secret(self) -> str:
        """The password in its URL or, if its name says that it is a secret, its value. Otherwise this is empty."""
        if found := _URL_PASSWORD.search(self.value):
            return found[1] if len(found[1]) >= _SHORTEST_SECRET else ""
        is_secret = _SECRET_NAME.search(self.name) and "PUBLI" not in self.name.upper()
        return self.value if is_secret and len(self.value) >= _SHORTEST_SECRET else ""


def found_in(text: str) -> Iterator[Credential]:
    """Yield each private key and token, but for those that are plainly a blank to be filled in."""
    for kind, pattern in _PATTERNS:
        for found in pattern.finditer(text):
            if not _PLACEHOLDER.search(found["body"]):
                yield Credential(kind, found.start(), found.end(), found["body"])


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILE.search(path)) and not _SOURCE_FILE.search(path)


def settings_in(env_file: str) -> list[Setting]:
    """Return the settings that have a value, and not a blank to be filled in or the name of another variable."""
    settings = []
    for name, rest in _SETTING.findall(env_file.removeprefix("\N{BYTE ORDER MARK}")):
        found = _VALUE.match(rest.strip())
        if found and not _UNFILLED.fullmatch(value := "".join(found.groups("")).strip()):
            settings.append(Setting(name, value))
    return settings


def passwords_in(env_file: str) -> set[str]:
    """Return the secret values of an `.env` file, less plain words such as `postgres`, which any text may have."""
    return {each.secret for each in settings_in(env_file) if not _PLAIN_WORD.fullmatch(each.secret)}


def mentioned_in(text: str) -> set[str]:
    """Return the secrets that an agent's words or commands quote from a file, which may be gone by now.

    Those are values as in `DB_PASSWORD=a1b2c3`, and the lines of a private key, whatever has been put between them.
    """
    settings = (Setting(name, value.rstrip(".,;)")) for name, value in _SETTING_IN_PROSE.findall(text))
    secrets = {each.secret for each in settings if each.name not in _FOLDERS and not _UNFILLED.fullmatch(each.value)}
    lines = _WHOLE_LINE_OF_A_KEY.findall(text) if "PRIVATE KEY-----" in text else []
    return {*filter(_LETTERS_AND_DIGITS.match, secrets), *lines}


def hidden_in_file(path: str, lines: list[str], known: Iterable[str] = ()) -> list[str]:
    """Return as many lines of a file, with its secrets and the `known` ones hidden."""
    if is_env_file(path):
        lines = list(map(_without_secret_value, lines))
    return hidden("\n".join(lines), known, keeps_lines=True).split("\n") if lines else []


def _without_secret_value(line: str) -> str:
    name, equals, value = line.partition("=")
    for setting in settings_in(line):
        random_words = filter(_LETTERS_AND_DIGITS.match, _LONG_WORD.findall(setting.value))
        value = hidden(value, filter(None, [setting.secret, *random_words]))
    return name + equals + value


def hidden(text: str, known: Iterable[str] = (), *, keeps_lines: bool = False) -> str:
    """Return the text with a mark in place of each key and token, and of each of the `known` secrets."""
    parts, position = [], 0
    for each in sorted(found_in(text), key=lambda each: each.start):
        if each.start >= position:
            parts += [text[position : each.start], HIDDEN]
        if keeps_lines:
            parts.append(f"\n{HIDDEN}" * text.count("\n", max(position, each.start), each.end))
        position = max(position, each.end)
    text = "".join([*parts, text[position:]])
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def hidden_in_cut(text: str, known: Collection[str] = ()) -> str:
    """Hide as `hidden` does in a text that may have been cut short, and so may end with the start of a secret."""
    text = hidden(text, known)
    if found := _TOKEN_AT_THE_END.search(text, max(len(text) - LONGEST, 0)):
        return text[: found.start()] + HIDDEN
    for secret in known:
        start = text.find(secret[:_SHORTEST_SECRET], -len(secret))
        if start >= 0 and secret.startswith(text[start:]):
            return text[:start] + HIDDEN
    return text
