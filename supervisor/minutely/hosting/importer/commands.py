"""What can be told of a shell command by looking at it: a name for it, and whether it is a tick."""

import re
import shlex
from itertools import dropwhile
from pathlib import PurePosixPath

# Words that come before the program that matters: wrappers, interpreters, options, numbers, locks, variables.
_PRELUDE = re.compile(
    r"(.*/)?(env|exec|nice|ionice|nohup|setsid|time|timeout|flock|chronic|cronic|run-one|bundle|ruby|perl|node"
    r"|(ea-)?php[\d.]*(-cli)?|python[\d.]*|(ba|da|z)?sh|\.?[\w-]+[./]lock)|-.*|\d+[smhd]?|\w+=.*"
)
_SETTING_UP = ("cd", "test", "[", "[[", "sleep", "source", ".", "export", "umask", "set", "command")
_WITH_SUBCOMMANDS = ("artisan", "console", "manage", "wp", "drush", "magento", "rake", "git", "tick", "yii")
_SCRIPTS = r"\.(php|sh|py|pl|rb|js|phar|bash|cgi|html?)$"


def _programs(command: str) -> list[list[str]]:
    """Each simple command, from the program that matters up to any redirection."""
    lexer = shlex.shlex(re.sub(r"(?<=\s)\d>", ">", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    found: list[list[str]] = [[]]
    redirected = False
    for word in words:
        if re.fullmatch(r"[;&|(){}]+", word):
            found.append([])
            redirected = False
        elif not (redirected := redirected or bool(re.fullmatch(r"[<>&]+", word))):
            found[-1].append(word)
    programs = (list(dropwhile(_PRELUDE.fullmatch, each)) for each in found)
    return [each for each in programs if each and each[0] not in _SETTING_UP]


def name_for(command: str) -> str:
    """Such as `artisan-schedule-run`, or `wp-cron` for a request to wp-cron.php."""
    program, *arguments = next(iter(_programs(command)), ["command"])
    if " " in program and "/" not in program.split()[0] and len(program) < len(command):  # sh -c '...'
        return name_for(program)
    name = re.sub(_SCRIPTS, "", PurePosixPath(program).name)
    if name in ("curl", "wget") and (url := re.search(r"://(?:[^/\s]*@)?([\w.-]+)([^\s?#'\"]*)", command)):
        # The rest of a URL may be a secret.
        page = PurePosixPath(url[2]).name
        name = re.sub(_SCRIPTS, "", page) if re.search(_SCRIPTS, page) else f"{name}-{url[1]}"
    elif name in _WITH_SUBCOMMANDS:
        name = "-".join([name, *[word for word in arguments if re.fullmatch(r"[a-z][\w:-]*", word)][:2]])
    return re.sub(r"[\W_]+", "-", name.lower())[:40].strip("-") or "command"


def is_tick(command: str) -> bool:
    """Whether it ticks, stops or starts some site, none of which a job can do in cron's place."""
    for program, *rest in _programs(command):
        if re.fullmatch(r"(.*/)?tick(\.py)?|minutely|import minutely\.__main__", program):
            rest = rest[2:] if rest[:1] == ["--site"] else rest
            if not rest or rest[0].startswith("-") or rest[0] in ("stop", "start", "restart"):
                return True
    return re.search(r"/\.minutely/\w{8}\.sh", command) is not None


def stays_behind(command: str) -> bool:
    return re.search(r"(?<![&>|])&\s*(#.*)?$|\b(setsid|screen|tmux|daemonize|pm2)\s", command) is not None
