import re
import runpy
from functools import cache

import click

from criteo_airflow.cli.main import main
from criteo_airflow.settings import RESERVED, Settings
from criteo_airflow.settings.file import read_settings_file
from criteo_airflow.settings.group import all_names, flag
from tests.support import ROOT

PAGES = {page: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z_-]*[a-z]")
# The flags of other programs that the manual's sentences name.
FOREIGN_FLAGS = "build-arg dag-run-conf filetype hypothesis-profile rows run-backwards volumes"


def prose(page):
    return CODE_BLOCK.sub("", PAGES[page])


def links(page):
    """The file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def commands(group=main, prefix="criteo"):
    """The flags of each command, by the words that start it."""
    context = click.Context(group)
    found = {prefix: {"--help", *(f for p in group.params for f in p.opts + p.secondary_opts)}}
    for name in group.list_commands(context) if isinstance(group, click.Group) else ():
        found |= commands(group.get_command(context, name), f"{prefix} {name}")
    return found


def test_the_settings_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))["page"]()
    assert (ROOT / "docs" / "settings.md").read_text() == page, "run `make docs`"


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, *link) for page in PAGES for link in links(page)]
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert len(found) > 100
    assert broken == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert PAGES.keys() - {file for file, _ in links(readme)} == {readme}


def test_every_page_that_the_code_names_exists():
    code = "".join(file.read_text() for file in ROOT.glob("criteo_airflow/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", code))
    assert named and [name for name in named if ROOT / name not in PAGES] == []


def test_every_command_exists_and_has_the_flags_that_it_is_given():
    uses = [
        (page.name, *use)
        for page, text in PAGES.items()
        for use in re.findall(
            r"(?:^ *(?:\$ )?|`)(criteo\s(?:schema )?[a-z][a-z-]*)((?:[^`#|\n]|(?<=\\)\n)*)",
            text,
            re.MULTILINE,
        )
    ]
    wrong = []
    for page, words, rest in uses:
        flags = commands().get(command := " ".join(words.split()))
        given = set(FLAG.findall(re.sub(r"([\"']).*?\1", "", rest)))
        if flags is None or given - flags:
            wrong.append(f"{page}: {command}{rest}")
    assert len(uses) > 100
    assert wrong == []


def test_every_flag_in_a_sentence_exists():
    known = set(map(flag, [*all_names(), *FOREIGN_FLAGS.split()])).union(*commands().values())
    named = [
        (page.name, name)
        for page in PAGES
        for name in re.findall(rf"`({FLAG.pattern})[ `]", prose(page))
        # Those with underscores are Beam's and the Model Garden's.
        if "_" not in name
    ]
    assert len(named) > 100
    assert [each for each in named if each[1] not in known] == []


def test_the_guides_settings_files_are_valid(tmp_path):
    guides = "".join(text for page, text in PAGES.items() if page.parent.name == "guides")
    files = re.findall(r"```yaml\n(.*?)```", guides, re.DOTALL)
    assert files
    for text in files:
        (tmp_path / "settings.yaml").write_text(text)
        given = read_settings_file(tmp_path / "settings.yaml")
        assert Settings.load(given).model_fields_set == given.keys()


def test_the_python_api_has_all_that_a_dag_file_imports():
    page = PAGES[ROOT / "docs" / "python-api.md"]
    code = "".join(file.read_text() for file in ROOT.glob("dags/*.py"))
    imports = re.findall(r"from criteo_airflow\.airflow\.(\w+) import (.+)", code)
    assert imports
    for module, names in imports:
        (row,) = re.findall(rf"^\| `{module}` .+", page, re.MULTILINE)
        assert [name for name in names.split(", ") if f"`{name}" not in row] == []


def test_the_page_on_permissions_lists_the_reserved_settings():
    section = PAGES[ROOT / "docs" / "permissions.md"].split("## Reserved settings")[1]
    cells = "".join(re.findall(r"^\| ([^|]+)", section.split("\n## ")[0], re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", cells)) == {*RESERVED, "config"}
