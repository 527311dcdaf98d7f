"""Which rows of a table make an episode, and in which order."""

import numpy as np

from gpil_data.errors import GpilError
from gpil_data.import_options import ImportOptions
from gpil_data.importers import names
from gpil_data.importers.csv_cells import DATE
from gpil_data.importers.csv_table import Table
from gpil_data.importers.screening import steady
from gpil_data.importers.source import find_key, listed, natural

NEXT_STEP = 2.5  # a clock that moves on by more of its usual steps than this has skipped
LONGEST_PAUSE = 20  # usual steps
FILE_ORDER = "--time none takes the rows in the file's order"
NAME_MORE = "name all the columns that tell episodes apart, as in --episode subject,trial"


def episode_rows(
    table: Table, options: ImportOptions, in_folder: bool
) -> tuple[list[np.ndarray], str | None]:
    """The rows of each episode in the order of time, and the column that gave that order."""
    whole = options.episode.lower() == "none"
    told = bool(options.episode or names.named(table.labelled, names.EPISODE))
    labels = combined([table.label_codes(name) for name in table.labelled], len(table.lines))
    done = end_flags(table, labels, told, in_folder) & (not whole)
    if not table.labelled:
        labels = np.cumsum(done) - done
    clocks = clocks_of(table, labels, options)
    time = next(iter(clocks), None)
    if told and not whole:
        labels = combined([labels, recordings(table, labels, clocks.get(time or ""), options)], len(labels))
    order, cuts = in_order(table, labels, done, clocks, options)
    groups = np.split(order, np.flatnonzero(cuts) + 1)
    if not (told or in_folder or done.any() or len(groups) > labels.max() + 1):
        raise GpilError(
            f"no column of {table.path} tells episodes apart; name one of {listed(table.names)} "
            "with --episode, or pass --episode none if the file is one episode"
        )
    if len(table.labelled) == 1 and len(groups) == len(set(texts := table.texts[table.labelled[0]]) - {""}):
        return sorted(groups, key=lambda rows: natural(max(texts[rows]))), time
    return sorted(groups, key=np.min), time


def combined(codes: list[np.ndarray], count: int) -> np.ndarray:
    """One number for each combination of the codes."""
    return np.unique([np.zeros(count, int), *codes], axis=1, return_inverse=True)[1].reshape(count)


def refuse_counters(tables: list[Table], keys: list[str]) -> None:
    """Each file is about to become one episode, which is wrong if a column numbers several in each."""

    def counts(values: np.ndarray) -> bool:
        steps = np.diff(values, axis=0)
        runs = np.diff([-1, *np.flatnonzero(steps), len(steps)])
        return values.ndim == 1 and bool(np.isin(steps, (0, 1)).all()) and len(runs) > 2 and runs.min() > 1

    for name in keys:
        if all(name in table.columns and counts(table.columns[name]) for table in tables):
            raise GpilError(
                f"{name} counts up in every file as an episode's number would; "
                f"pass --episode {name}, or --episode none if each file is one episode"
            )


def end_flags(table: Table, labels: np.ndarray, told: bool, in_folder: bool) -> np.ndarray:
    """The rows that end an episode. Flags that stay set while the recording goes on end nothing."""
    flags = names.named(table.columns, *names.ENDS)
    done = np.any([np.zeros(len(labels)), *(table.cells(name, blank=0.0) for name in flags)], axis=0)
    if flags and not (told or in_folder or done[-1]):
        raise GpilError(f"the last row of {table.path} is not {flags[0]}, so the file may be truncated")
    goes_on = done & np.append(labels[1:] == labels[:-1], False)
    stays = goes_on & np.append(done[1:], False)
    if told and not done.all() and (3 * stays.sum() > 2 * goes_on.sum()):
        return np.zeros(len(done), bool)
    return done


def clocks_of(table: Table, labels: np.ndarray, options: ImportOptions) -> dict[str, np.ndarray]:
    """The columns that order an episode's rows, the surest first."""
    if options.time.lower() == "none":
        return {}
    order = np.argsort(labels, kind="stable")
    same = np.diff(labels[order]) == 0
    usual = [name for name in names.named(table.names, names.ORDER) if name not in table.dropped]
    found, ties, faults = {}, {}, []
    for name in [find_key(table.names, options.time)] if options.time else usual or table.bare_t():
        try:
            values = table.cells(name).reshape(len(labels))
        except GpilError as error:
            faults.append(error)
            continue
        steps = np.diff(values[order])[same]
        if name == "t" and not options.time:
            require_time(table, values, labels, steps)
        if steps.any() or options.time:
            found[name], ties[name] = values, np.count_nonzero(steps == 0)
    if faults and not found:
        raise GpilError(f"{faults[0]}; {FILE_ORDER}")
    ranked = sorted(found, key=ties.__getitem__)
    return {name: found[name] for name in ranked if ties[name] == ties[ranked[0]]}


def require_time(table: Table, values: np.ndarray, labels: np.ndarray, steps: np.ndarray) -> None:
    """A column t is the time if two of these hold: it starts at 0 or 1, it rises, and its steps are even."""
    order = np.lexsort((values, labels))
    first = np.append(True, np.diff(labels[order]) != 0)
    gaps = np.diff(values[order])[~first[1:]]
    signs = np.isin(values[order][first], (0, 1)).all(), (steps > 0).all(), steady(gaps[gaps > 0])
    if steps.any() and sum(map(bool, signs)) < 2:
        raise GpilError(
            f"column t of {table.path} does not rise evenly, so it may be a measurement and not the time; "
            "pass --time t to order the rows by it, or --time none to observe it"
        )


def recordings(
    table: Table, labels: np.ndarray, times: np.ndarray | None, options: ImportOptions
) -> np.ndarray:
    """Numbers the stretches in which a column of text, such as a person's name, keeps a value of its own."""
    changes, same = np.zeros(len(labels) - 1, bool), labels[1:] == labels[:-1]
    for name, texts in table.texts.items():
        if name in table.labelled or name in table.columns or name in table.dropped or not all(texts):
            continue
        changed = texts[1:] != texts[:-1]
        runs = np.diff([-1, *np.flatnonzero(changed), len(changed)])
        if len(runs) != len(set(texts)) or runs.min() < 2 or DATE.match(texts[0]):
            continue
        if times is not None:  # where the clock just goes on, so does the episode
            steps = np.abs(np.diff(times))
            changed &= ~same | (steps > NEXT_STEP * np.median(steps))
        elif (within := np.flatnonzero(changed & same)).size and not options.episode:
            raise GpilError(
                f"{name} changes within an episode, in line {table.lines[within[0] + 1]} of {table.path}; "
                f"{NAME_MORE}, or pass --drop {name}"
            )
        changes |= changed & (~same | (times is not None))
    # Rows that are interleaved or shuffled make no stretches.
    return np.append(0, changes.cumsum()) * in_blocks(labels)


def in_blocks(labels: np.ndarray) -> bool:
    """Whether rows with one label mostly follow one another."""
    return bool(2 * (np.count_nonzero(np.diff(labels)) + 1) <= len(labels))


def restarts(times: np.ndarray, cuts: np.ndarray) -> np.ndarray | None:
    """Where the clock starts again for a new episode, or None if it falls because rows are out of order."""
    steps = np.diff(times)
    falls = (steps <= 0) & ~cuts
    if not falls.any():
        return falls
    if not (steps[~cuts] > 0).any():
        return None
    usual = np.median(steps[(steps > 0) & ~cuts])
    starts = np.append(0, np.flatnonzero(falls | cuts) + 1)
    parts = np.split(times, starts[1:])
    for at in np.flatnonzero(falls[starts[1:] - 1]):
        before, after = parts[at], parts[at + 1]
        leads_into = 0 < before[0] - after[-1] <= NEXT_STEP * usual
        if min(len(before), len(after)) < 2 or after[0] >= before[0] + usual / 2 or leads_into:
            return None
    return falls


def in_order(
    table: Table, labels: np.ndarray, done: np.ndarray, clocks: dict[str, np.ndarray], options: ImportOptions
) -> tuple[np.ndarray, np.ndarray]:
    """All rows, episode by episode, and whether a new episode starts after each but the last."""
    order = np.argsort(labels, kind="stable")
    cuts = (np.diff(labels[order]) != 0) | done[order][:-1]
    returns = np.diff(order) != 1  # other episodes' rows lie between these two

    def lines(at: np.ndarray) -> str:
        first, second = table.lines[order[at[0] : at[0] + 2]]
        return f"lines {first} and {second} of {table.path}"

    if not clocks:
        new_log = np.diff(table.logs[order]) != 0
        cuts |= returns & new_log & in_blocks(labels)
        if (within := np.flatnonzero(new_log & ~cuts)).size and not options.time:
            raise GpilError(
                f"the header stands again between {lines(within)}, within one episode; "
                f"put each log in a file of its own, or else {FILE_ORDER}"
            )
        parallel = any(name.startswith("env") for name in table.labelled) and not in_blocks(labels)
        if (back := np.flatnonzero(returns & ~cuts)).size and not (options.time or parallel):
            raise GpilError(
                f"line {table.lines[order[back + 1].min()]} of {table.path} returns to an earlier "
                f"{table.labelled[-1]}; if its rows belong together, pass --time COLUMN or --time none; "
                f"otherwise {NAME_MORE}, or put each log in a file of its own"
            )
        return order, cuts
    (time, times), *others = clocks.items()
    again = restarts(times[order], cuts)
    if again is None or (again.any() and options.episode.lower() == "none"):
        order, returns = np.lexsort((times, labels)), np.zeros(len(cuts), bool)
        cuts = np.diff(labels[order]) != 0
        if (ties := np.flatnonzero(~(np.diff(times[order]) > 0) & ~cuts)).size:
            raise GpilError(
                f"{lines(ties)} have the same {time} in one episode; {NAME_MORE}, or {FILE_ORDER}"
            )
        cuts |= done[order][:-1]
    else:
        cuts |= again
        for _, other in others:
            if (again := restarts(other[order], cuts)) is not None and options.episode.lower() != "none":
                cuts |= again
    for name, values in clocks.items():
        steps = np.diff(values[order])
        usual = np.quantile(np.abs(steps[~cuts]), 0.5, method="lower") if not cuts.all() else 0
        if in_blocks(labels):
            cuts |= returns & (steps > NEXT_STEP * usual)
        if (jumps := np.flatnonzero((steps > LONGEST_PAUSE * usual) & ~cuts)).size and not options.time:
            raise GpilError(
                f"{name} jumps by {steps[jumps[0]] / usual:.0f} usual steps between {lines(jumps)}, so two "
                f"recordings may have one number; {NAME_MORE}, or pass --time {name} if it is a pause"
            )
    return order, cuts
