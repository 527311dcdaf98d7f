"""Hooks for MkDocs. The site is laid out as the repository is, so that one link works in both.

The README is the first page, and its table of pages gives the navigation. The reference is generated.
"""

import re
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File, Files

from gpil_rl.presets import resolve
from gpil_rl.settings import settings_of

ROOT = Path(__file__).parents[1]
SOURCES = ("*.md", "LICENSE", "docs/**/*.md", "docs/**/*.png", "datasets/*", "examples/*.py", "sweeps/**/*.*")
# Each package, and the types that its functions take or return but that it does not export.
PACKAGES = {
    "gpil_data": (
        *("import_options.ImportOptions", "store.DatasetInfo", "checks.Findings", "splits.Split"),
        *("importers.writing.ImportReport", "tasks.base.Task"),
    ),
    "gpil_models": ("data.demos.DemoProfile", "data.rollouts.Rollout", "data.rollouts.RolloutSource"),
    "gpil_rl": (),
}
SHAPES = """\
In a shape, `B` counts a batch, `T` steps, `N` environments, `K` members of an ensemble, `E` episodes and
`S` states. `A` is the width of an action, `F` that of features, and `D` that of an observation packed into
one row. Raw observations are a `[B, ...]` array as the environment gives them, or nested dicts of those.
"""


def api_page(package):
    names = sorted(import_module(package).__all__, key=str.lower)
    lines = [f"# {package}", SHAPES, *(f"::: {package}.{name}" for name in names)]
    lines += [
        f"::: {package}.{path}\n    options: {{show_root_full_path: true}}" for path in PACKAGES[package]
    ]
    return "\n\n".join(lines)


def settings_page():
    rows = [f"| `{key}` | `{value}` | {text} |" for key, value, text in settings_of(resolve("", "gpil-plus"))]
    about = (
        "`--set KEY=VALUE` changes a setting, and `gpil settings` prints this list. The defaults are those "
        "of `gpil-plus`. A built-in task or a slow simulator changes some of them, and `gpil recipe TASK` "
        "prints a task's own."
    )
    return "\n".join(["# Settings\n", about, "\n| Key | Default | Meaning |", "|---|---|---|", *rows])


def on_config(config):
    _, table = (ROOT / "README.md").read_text("utf-8").split("\n## Manual\n")
    pages = re.findall(r"^\| \[(.+?)\]\((docs/\S+?\.md)\)", table, re.M)
    config.nav = [
        {"Overview": "README.md"},
        {"Manual": [{title: path} for title, path in pages]},
        {"Reference": [*(f"reference/{name}.md" for name in (*PACKAGES, "settings")), "CHANGELOG.md"]},
    ]


def on_files(files, config):
    paths = sorted(path.relative_to(ROOT).as_posix() for pattern in SOURCES for path in ROOT.glob(pattern))
    written = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    texts = {package: api_page(package) for package in PACKAGES} | {"settings": settings_page()}
    generated = [File.generated(config, f"reference/{name}.md", content=text) for name, text in texts.items()]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*theme, *written, *generated])


def on_page_markdown(markdown, page, **_):
    """A site has no page for a folder, so a link to one becomes its text."""
    here = (ROOT / page.file.src_uri).parent
    link = r"\[([^\[\]]+)\]\(([\w./-]+)\)"
    return re.sub(link, lambda found: found[1] if (here / found[2]).is_dir() else found[0], markdown)
