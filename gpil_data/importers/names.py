"""What keys are usually called. A name only says where to look: `screening` holds it against the values."""

import re
from collections.abc import Iterable


def last_word(pattern: str) -> re.Pattern[str]:
    """Also at the end of a path, such as `infos/success` or `next.reward`."""
    return re.compile(rf"(?!next_)(.*[/.])?({pattern})", re.IGNORECASE)


SUCCESS = last_word(
    r"(is_|was_|task_|ep_|episode_)?(success(ful)?|succeeded|solved)\??|outcome|ep_found_goal|goal_reached"
)
FAILURE = last_word(r"(is_)?fail(ed|ure)?")
REWARD = last_word(r"rew(ard)?s?")
TERMINAL = last_word(r"(is_)?termina(ls?|tions?|ted)")
TIMEOUT = last_word(r"(is_)?(timeouts?|truncat(ions?|ed))")
DONE = last_word(r"(is_)?dones?|is_last")  # either of the two
ENDS = (TERMINAL, TIMEOUT, DONE)
ACTION = re.compile(r"(actions?|acts?)([\W\d_].*)?")
PAST_ACTION = last_word(r"(.*_)?actions?")

NUMBERED = r"([_.-]?(id|index|idx|no|nr|num|number|count|#))?"
UNIT = r"([_.-]?(s|ms|us|ns|secs?|seconds)|_?[(\[](s|ms|us|µs|ns|secs?|seconds)[)\]])"
EPISODE = re.compile(rf"(episode|ep|trajectory|traj|demo|trial|run|rollout){NUMBERED}")
RECORDER = re.compile(rf"(subject|participant|session|env|seed){NUMBERED}")
# Columns that order a table's rows. A bare `t` is not among them: it may be an angle or a temperature.
ORDER = re.compile(
    r"%?((sim|wall|elapsed|ep|episode|env|global)_)?(time_?stamp|(time_?)?steps?|time|frame|tick|elapsed)"
    rf"({NUMBERED}|{UNIT}|_?[(\[]\w+[)\]])|t{UNIT}|t[_.-]?(id|index|idx)"
)
CLOCK = re.compile(rf".*(time|stamp|clock){UNIT}?|(.*/)?({ORDER.pattern})", re.IGNORECASE)
BOOKKEEPING = re.compile(
    r"(ep_|episode_|total_)?(returns?|rewards?)|index|idx|id|(operator|user)(_id)?|is_first"
    r"|(.*stamp\.)?(n|nano)?sec(ond)?s?"
)
NOT_OBSERVED = (SUCCESS, FAILURE, REWARD, *ENDS, BOOKKEEPING, ORDER, RECORDER)


def named(keys: Iterable[str], *patterns: re.Pattern[str]) -> list[str]:
    return [key for key in keys if any(pattern.fullmatch(key) for pattern in patterns)]


def plainest(keys: Iterable[str], *patterns: re.Pattern[str]) -> str | None:
    """The shortest key that fits the first pattern to fit any."""
    keys = list(keys)
    return next((min(found, key=len) for pattern in patterns if (found := named(keys, pattern))), None)
