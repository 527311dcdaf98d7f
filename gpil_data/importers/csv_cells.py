"""The numbers in a CSV's cells: plain, or written as words, dates, lists or with a unit."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches

from gpil_data.importers.source import BAD_WORDS, GOOD_WORDS, plain

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A number with each decimal mark. The other mark, a space or an apostrophe may group its thousands.
NUMBER = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d*)(\{mark}\d*)?(?<=[\d{mark}])([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
WITH_UNIT = re.compile(
    r"([+−-]?[$€£¥]?[\d\s.,'’+−-]*\d(?:[eE][+-]?\d+)?)\s*([°%$€£¥]?[^\W\d_]{0,7}(?:[/·]\S{1,5})?[²³]?)"
)
OUTCOME = re.compile(r"(un)?succe(ss(ful)?|ed(ed)?)|fail(ed|ure)?")
DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d+:\d\d")
LIKE_NUMBERS = re.compile(r"\w*[\[({].*\d|[+−~<>-]?\d*[.,]\d")


def number(cell: str, mark: str) -> float | None:
    text = cell.replace("−", "-")
    if NUMBER[mark].fullmatch(text) and text.strip("+-.,"):
        return float(re.sub(rf"[^\deE+\{mark}-]", "", text).replace(",", "."))
    word = text.casefold()
    return float(word) if word.lstrip("+-") in ("nan", "inf", "infinity") else WORDS.get(word)


def numeric(cell: str) -> bool:
    return cell.removeprefix("-").replace(".", "", 1).isdecimal() or any(
        number(cell, mark) is not None for mark in NUMBER
    )


def split_unit(cell: str) -> tuple[str, str]:
    """The cell without its unit, and the unit: 10.5 and mm."""
    if not (found := WITH_UNIT.fullmatch(cell)):
        return cell, ""
    return re.sub("[$€£¥]", "", found[1]), "".join(re.findall("[$€£¥]", found[1])) + found[2]


def seconds(cell: str) -> float | None:
    """An ISO date and time, or a time of day."""
    for text in (cell, f"2000-01-01 {cell}"):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def entries(cell: str, mark: str) -> list[float] | None:
    """The numbers of a list as JSON, Python, NumPy or PyTorch print it, or with only separators between."""
    inner = re.sub(r"[\w.]*\(|[\[\])]|\b(dtype|device)=[^,)]*", " ", cell)
    parts = re.findall(r"[^\s;|,]+" if mark == "." or inner != cell else r"[^\s;|]+", inner)
    values = [number(part, mark if inner == cell else ".") for part in parts]
    return [value for value in values if value is not None] if values and None not in values else None


def folded(text: str) -> str:
    """The same for every way of typing a word: letter case, width, accents and a full stop."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return plain("".join(letters)).rstrip(".!") or text


def outcome_words(texts: Collection[str]) -> bool:
    return any(OUTCOME.fullmatch(folded(text)) for text in texts)


def read_texts(texts: Collection[str], mark: str, *, timely: bool, flag: bool) -> dict[str, list[float]]:
    """The numbers in a column's distinct texts, as far as they are written in one way.

    `timely` and `flag` say whether the column's name announces times, or a flag.
    """
    words = {text: folded(text) for text in texts}
    good = {text for text, word in words.items() if GOOD_WORDS.fullmatch(word)}
    bad = {text for text, word in words.items() if BAD_WORDS.fullmatch(word)}
    two_way = flag or (good and bad) or set(words.values()) <= {"y", "n"}
    if outcome_words(texts) or (two_way and len(good | bad) == len(texts)):
        # Any other word, such as timeout or running, is no success, unless it may be a misspelt one.
        doubtful = {
            t for t in {*texts} - good - bad if get_close_matches(words[t][:9], ["success", "succeeded"])
        }
        return {text: [float(text in good)] for text in texts if text not in doubtful}
    if timely and (moments := {text: [at] for text in texts if (at := seconds(text)) is not None}):
        return moments
    first = next(iter(texts))
    if unit := split_unit(first)[1]:
        amounts = {text: number(parts[0], mark) for text in texts if (parts := split_unit(text))[1] == unit}
        return {text: [amount] for text, amount in amounts.items() if amount is not None}
    width = len(entries(first, mark) or ())
    return {text: values for text in texts if (values := entries(text, mark)) and len(values) == width}


def hides_numbers(texts: Collection[str]) -> bool:
    """Whether a column that could not be read is measurements all the same, and not names or dates."""
    hidden = [
        text for text in texts if (LIKE_NUMBERS.match(text) or split_unit(text)[1]) and not DATE.match(text)
    ]
    return len(texts) > 1 and 2 * len(hidden) > len(texts)
