"""MkDocs hooks: the README as the home page, and a reference page for each public module.

The menu follows the README's links, so a new page needs no entry here.
"""

import re
from importlib import import_module
from inspect import ismodule
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
MODULES = (
    "elmvar",
    *(f"elmvar.{m}" for m in ("metrics", "plot", "diagnostics", "datasets", "init")),
)


def on_config(config: MkDocsConfig) -> None:
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text(encoding="utf-8"))
    pages = dict.fromkeys([*linked, *sorted(page.name for page in DOCS.glob("*.md"))])
    config.nav = [
        {"Home": "index.md"},
        {"Manual": list(pages)},
        {"API reference": [{module: f"api/{module}.md"} for module in MODULES]},
    ]


def on_files(files: Files, config: MkDocsConfig) -> None:
    # As a page of docs/ would write them, the README's links start one folder up.
    home = re.sub(r"\]\((?!http|#)", "](../", README.read_text(encoding="utf-8"))
    files.append(File.generated(config, "index.md", content=home))
    for module in MODULES:
        files.append(File.generated(config, f"api/{module}.md", content=reference(module)))


def on_page_markdown(markdown: str, **_: object) -> str:
    """The site holds only docs/, so a link to the rest of the repository becomes plain text."""
    return re.sub(r"\[([^\]]*)\]\(\.\./[^)]*\)", r"\1", markdown.replace("](../docs/", "]("))


def reference(name: str) -> str:
    module = import_module(name)
    public = [getattr(module, item) for item in module.__all__]
    entries = [f"::: {item.__module__}.{item.__name__}" for item in public if not ismodule(item)]
    summary = f"::: {name}\n    options: {{members: false, show_root_heading: false}}"
    return "\n\n".join([f"# {name}", summary, *entries])
