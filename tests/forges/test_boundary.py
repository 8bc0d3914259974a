"""Only `router.forges` knows how one forge differs from another."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import router
from router.config.settings import FORGE_KINDS, PUBLIC_HOSTS
from router.forges import FORGES

SOURCE = Path(router.__file__).parent
MAY_NAME_A_FORGE = ("forges", "config", "demo")  # the demo plays GitHub
NAME = re.compile("github|gitea|gitlab|forgejo|codeberg", re.IGNORECASE)
EXAMPLE_REF = "github:octo/repo#15"


def forge_names_in(code):
    """In identifiers, and in strings that a program could compare with. Sentences are for people, so they may."""
    values = (value for node in ast.walk(ast.parse(code)) for _, value in ast.iter_fields(node))
    words = (value for value in values if isinstance(value, str) and " " not in value and value != EXAMPLE_REF)
    return [word for word in words if NAME.search(word)]


@pytest.mark.parametrize(
    "code", ['repo.provider == "gitlab"', "on_gitea = 1", "from router.forges.github import api", 'x = {"github.com"}']
)
def test_the_search_finds_a_name(code):
    assert forge_names_in(code)


def test_no_other_code_names_a_forge():
    files = [file for file in SOURCE.rglob("*.py") if not set(file.relative_to(SOURCE).parts) & set(MAY_NAME_A_FORGE)]
    assert len(files) > 100
    assert {file: names for file in files if (names := forge_names_in(file.read_text()))} == {}


def test_each_kind_in_the_config_has_a_forge_and_a_public_host():
    assert set(FORGE_KINDS) == set(FORGES) == set(PUBLIC_HOSTS.values())


def test_the_rules_and_the_table_of_forges_load_no_http_client_and_no_payload_types():
    code = "import sys, router.forges, router.routing.rules; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in loaded if re.fullmatch(r"httpx|router\.forges\..*\.(api|webhook)", name)]
