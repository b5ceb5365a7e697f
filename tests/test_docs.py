"""The docs' links and examples work."""

import doctest
import inspect
import re
import runpy
import shlex
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest
from compatibility.recording import MODULES
from small_budget import shrink_efforts

from elmvar.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUN = ("python", "sh")


def blocks(page):
    """Each fenced block's language and code."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page.read_text("utf-8"), re.DOTALL | re.M)
    return [(language, dedent(code)) for _, language, code in found]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shrink_efforts(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def examples(page):
    return [(language, code) for language, code in blocks(page) if language in RUN]


FITS = {}  # several pages start with the same fit of the example data


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    shared = re.fullmatch(r"elmvar fit (examples/\S+ --target \S+) -o (\S+)", line)
    if shared and shared[1] in FITS:
        Path(shared[2]).write_bytes(FITS[shared[1]])
        return
    assert main(arguments) == 0, line
    if shared:
        FITS[shared[1]] = Path(shared[2]).read_bytes()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and not page.name.startswith("tutorial")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_examples_run(page, folder):
    """A page's blocks in order, after tests/docs/PAGE.py has made what the page takes as given."""
    with ExitStack() as cleanup:
        names = {"__name__": "__main__", "cleanup": cleanup, "run_command": run_command}
        if (given := ROOT / "tests" / "docs" / f"{page.stem}.py").exists():
            exec(compile(given.read_text("utf-8"), given, "exec"), names)
        for language, code in examples(page):
            if language == "python":
                exec(compile(code, f"an example in {page.name}", "exec"), names)
                continue
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("elmvar "):  # the others install, test or benchmark
                    run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_hides_in_a_block_that_is_not_run(page):
    for language, code in blocks(page):
        assert language or not re.match(r"\s*(elmvar|import|from) ", code), code
        assert language not in ("bash", "shell", "console", "py"), code


def test_the_example_on_real_data_runs_and_its_intervals_hold(capsys):
    runpy.run_path(str(ROOT / "examples" / "diabetes.py"))
    assert 82 <= int(re.search(r"hold (\d+)%", capsys.readouterr().out)[1]) <= 98


def public_functions():
    """With the methods that elmvar's public classes define."""
    for module in (import_module(f"elmvar{name}") for name in MODULES):
        for item in (getattr(module, name) for name in module.__all__):
            members = inspect.getmembers_static(item) if inspect.isclass(item) else [("own", item)]
            for name, function in members:
                own = inspect.isfunction(function) and function.__module__.startswith("elmvar")
                if own and not name.startswith("_"):
                    yield function


def test_public_docstrings_have_numpydocs_sections():
    lacking = {}
    for function in public_functions():
        signature, wanted = inspect.signature(function), {"Examples"}
        wanted |= {"Parameters"} if set(signature.parameters) - {"self"} else set()
        wanted |= {"Returns"} if signature.return_annotation is not None else set()
        if missing := wanted - set(re.findall(r"(\w+)\n *---", function.__doc__ or "")):
            lacking[function.__qualname__] = missing
    assert lacking == {}


SOURCES = [
    path for path in sorted((ROOT / "src").rglob("*.py")) if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT / "src")))
def test_docstring_examples(path, folder):
    name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    assert not doctest.testmod(import_module(name)).failed
