"""Takes out of text whatever could identify its user or give away a secret.

- User and host names, IP addresses that cannot be versions, and e-mail addresses.
- Paths, down to the name of a source file or library, and the names of model, data and media files.
  The system's and the vendors' software stays, and so does what follows `site-packages`.
- URLs, except GitHub issues and the pages of Python, PyTorch, NVIDIA and AMD.
- Quoted text, unless it is one identifier or a whole error message.
- GPU UUIDs, serial numbers, private keys, strings shaped like tokens, and whatever has a name that
  suggests a secret.

Environment variables get into a pack only by the allow-list in surroundings.py.
"""

import contextlib
import getpass
import os
import re
import socket
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vramlab.repro.pack.places import CODE, FOLDER, SLASH, public_end, without_places, without_urls
from vramlab.results.text import printable

# As accounts and hosts these identify nobody, and as words a report needs them.
_COMMON_NAMES = {"root", "user", "admin", "runner", "home", "test", "dev", "gpu", "localhost"}
_COMMON_NAMES |= {"ubuntu", "debian", "linux", "windows", "wsl", "public", "default", "python"}
_COMMON_NAMES |= {"docker", "server", "desktop", "device", "driver", "memory", "shared", "build"}
_COMMON_NAMES |= {"cuda", "rocm", "hip", "amd", "nvidia", "torch", "pytorch", "comfy", "vramlab"}
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|credential|cookie|[_-]key|apikey|serial)"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_WORD}|auth|_pass$|_pwd$|_pat$|_dsn$|webhook", re.I)
SHORTEST_SECRET = 6

_HOMES = (
    rf"(?:[A-Za-z]:|/mnt/[a-z]|/[a-z]){SLASH}(?:Users|Documents and Settings)"
    rf"|(?:[/\\]{{1,8}}wsl[\w.$]*{SLASH}[\w.-]+)?{SLASH}(?:home|Users|media|scratch)"
)
_HOME = rf"(?:{_HOMES}){SLASH}(?P<user>{FOLDER})"

_SHAPES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)", "<secret>"),
        (r"(?i)\b(bearer|authorization:(?: \w+)?) [\w.~+/=-]{8,}", r"\1 <secret>"),
        (
            rf"(?i)({_SECRET_WORD}s?(?:[ _-]?(?:number|id))?[\"']?[ \t]*[=:][ \t]*)"
            r"(?!\s*<secret>)(?:\"[^\"\n]*\"|'[^'\n]*'|[^\s,;&]+)",
            r"\1<secret>",
        ),
        (r"(?i)([?&][\w-]{0,20}(?:sig|signature|key)=)[^\s&\"']+", r"\1<secret>"),
        (r"\b([A-Z_]{0,40}(?:_TOKEN|_SECRET|_KEY|PASSWORD) +)(?!<)\S{8,}", r"\1<secret>"),
        # rocm-smi calls a card's serial its unique id.
        (r"(?i)((?:serial[ _]number|unique[ _]id)[\"':= \t]+)(?:0x)?[0-9a-f]{8,}", r"\1<secret>"),
        (rf"(?i)(--[\w-]{{0,40}}{_SECRET_WORD} )\S+", r"\1<secret>"),
        (
            r"(?:hf_|gh[oprsu]_|github_pat_|glpat-|(?<![a-z])sk-|xox[a-z]-|pypi-|npm_)[\w-]{12,}",
            "<secret>",
        ),
        (r"(?:A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w.-]{8,})", "<secret>"),
        (r"(GPU|MIG)-[0-9a-fA-F][0-9a-fA-F-]{7,}", r"\1-<uuid>"),
        (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
        (r"\b[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,6}\.[A-Za-z]{2,24}\b", "<address>"),
        (r"(?<=[/@])\d{1,3}(?:\.\d{1,3}){3}\b|\b\d{1,3}(?:\.\d{1,3}){3}(?=:\d)", "<address>"),
    )
]
# The _Z of a mangled C++ name, and the numbers in it, are no token.
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9])(?<!_(?=Z))[A-Za-z0-9]{24,}")

# The opener marks what is whole sentences or commands, and no value: an error's repr, or an option.
_QUOTED = re.compile(
    r"(?P<opener>(?:Error|Exception)\(|--[a-z-]{1,20} )?(?<![\w'\"])(?P<quote>['\"])"
    r"(?P<inside>(?:(?!(?P=quote)(?!\w)).){1,500}+)(?P=quote)(?!\w)"
)
# A path that has come this far is a public one.
_CODE_IN_QUOTES = re.compile(
    rf"[\w.:=]*|\W*|\S*(?:\.\.\./|::|<\w+>)\S*|~/\.\.\.|<[\w .]+>|\S+\.(?:{CODE})"
)


def names_secret(name: str) -> bool:
    return _SECRET_VARIABLE.search(name) is not None


class Redactor:
    """`samples` is text from the run, which names its user even if it was made somewhere else."""

    def __init__(
        self,
        samples: Iterable[str] = (),
        secrets: Iterable[str] = (),
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        others = "|".join(
            [r"~(?=/(?!\.\.\.))", "/root", *map(_as_pattern, _own_folders(variables))]
        )
        self._path = re.compile(
            rf"(?:\.\.(?:{SLASH}\.\.){{0,32}})?(?:{_HOME}|(?<![a-z0-9])(?:{others}))(?![\w-])"
            rf"(?P<rest>(?:{SLASH}{FOLDER})*)"
        )
        texts = [*samples, *variables.values()]
        users = {found["user"] for text in texts for found in re.finditer(_HOME, text)}
        users |= _own_users(variables)
        self._secrets: list[str] = []
        self.add_secrets([*secrets, *(v for name, v in variables.items() if names_secret(name))])
        self._names = [(_any_word(_own_hosts(variables)), "<host>"), (_any_word(users), "<user>")]

    def add_secrets(self, values: Iterable[str]) -> None:
        telling = {value for value in values if len(value) >= SHORTEST_SECRET}
        self._secrets = sorted({*self._secrets, *telling}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        # Colour codes go first, or they would glue themselves to the start of a token.
        text = printable(re.sub(r"\x1b\[[0-9;]*m", "", text))
        text = self._path.sub(_anonymous_path, without_urls(text))
        for pattern, replacement in _SHAPES:
            text = pattern.sub(replacement, text)
        text = without_places(text)
        for pattern, replacement in self._names:
            text = pattern.sub(replacement, text)
        return _QUOTED.sub(_unless_code, _LONG_WORD.sub(_unless_a_name, text))

    def value(self, text: str) -> str:
        """A string of a program's. Unless it is private, it is left as it is."""
        redacted = self(text)
        return text if redacted == printable(text) else redacted

    def data(self, value: Any) -> Any:
        """JSON data, with every string in it redacted."""
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self(value) if isinstance(value, str) else value


def _anonymous_path(found: re.Match[str]) -> str:
    parts = re.split(SLASH, found["rest"])[1:]
    return "/".join(["~/...", *public_end(parts)]) if parts else "~"


def _unless_code(found: re.Match[str]) -> str:
    """A name from the program says what went wrong. Other quoted text is the user's data."""
    quote, inside = found["quote"], found["inside"]
    is_code = _CODE_IN_QUOTES.fullmatch(inside)
    if opener := found["opener"]:
        return f"{opener}{quote}{_QUOTED.sub(_unless_code, inside)}{quote}"
    return found[0] if is_code else f"{quote}<text>{quote}"


def _unless_a_name(found: re.Match[str]) -> str:
    digit_runs = len(re.findall(r"\d+", found[0]))
    return "<secret>" if digit_runs >= 2 and not found[0].startswith("0x") else found[0]


def _as_pattern(folder: str) -> str:
    return SLASH.join(map(re.escape, re.split(r"[/\\]", folder.rstrip("/\\"))))


def _own_folders(variables: Mapping[str, str]) -> list[str]:
    """Folders outside the usual homes that are personal all the same. The longest come first."""
    folders = {variables.get(name, "") for name in ("HOME", "USERPROFILE", "VIRTUAL_ENV")}
    with contextlib.suppress(OSError, RuntimeError):
        folders |= {str(Path.home()), str(Path.cwd())}
    folders -= {tempfile.gettempdir(), "/usr", "/opt"}
    return sorted((folder for folder in folders if len(folder) > 3), key=len, reverse=True)


def _own_users(variables: Mapping[str, str]) -> set[str]:
    users = {variables.get(name, "") for name in ("USER", "USERNAME", "LOGNAME", "SUDO_USER")}
    with contextlib.suppress(OSError, KeyError, ImportError):
        users.add(getpass.getuser())
    return users | {Path(variables.get("HOME", "")).name}


def _own_hosts(variables: Mapping[str, str]) -> set[str]:
    hosts = {variables.get(name, "") for name in ("HOSTNAME", "COMPUTERNAME", "USERDOMAIN", "HOST")}
    hosts.add(socket.gethostname())
    return hosts | {host.partition(".")[0] for host in hosts}


def _any_word(words: Iterable[str]) -> re.Pattern[str]:
    """A long name is found even inside a word, since logs run words together."""
    telling = {word for word in words if len(word) > 2 and word.casefold() not in _COMMON_NAMES}
    patterns = [
        re.escape(word) if len(word) > 5 else rf"(?<![^\W_]){re.escape(word)}(?![^\W\d_])"
        for word in sorted(telling, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)
