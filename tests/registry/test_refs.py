import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.refs import Ref, RefError, Repo

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
near_misses = st.builds(
    "{}:{}{}".format,
    st.sampled_from(["github", "Gitea", "gitlab", "local", "other"]),
    st.lists(st.sampled_from(["a", "B-c", "github.com", "h:30", "[::1]", "..", "é", ""]), max_size=5).map("/".join),
    st.sampled_from(["", "#1", "!2", "#007", "#0", " #3 "]),
)


@pytest.mark.parametrize(
    ("text", "host", "path", "number"),
    [
        ("github:Octo/my.repo#15", "github.com", "Octo/my.repo", 15),
        ("github:octo/.github#15", "github.com", "octo/.github", 15),
        ("github:ghe.example.com/octo/repo#15", "ghe.example.com", "octo/repo", 15),
        ("gitea:git.example.com:3000/octo/repo#15", "git.example.com:3000", "octo/repo", 15),
        ("gitea:[::1]:3000/octo/repo#15", "[::1]:3000", "octo/repo", 15),
        ("gitlab:gitlab.com/group/sub/repo!7", "gitlab.com", "group/sub/repo", 7),
        ("local:tidy-up", "", "tidy-up", 0),
    ],
)
def test_a_ref_keeps_its_spelling(text, host, path, number):
    ref = Ref.parse(text)
    assert (str(ref), ref.repo.host, ref.repo.path, ref.number) == (text, host, path, number)
    assert ref.is_local == text.startswith("local:")


@pytest.mark.parametrize("text", [" github:octo/repo#15\r\n", "GitHub:Octo/REPO#15", "github:GitHub.com/octo/repo#015"])
def test_other_spellings_name_the_same_item(text):
    assert {Ref.parse(text)} == {Ref.parse("github:octo/repo#15")}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("github:a-b/c#1", "github:a/b-c#1"),
        ("github:a/b#1", "github:ghe.test/a/b#1"),
        ("gitea:h/a/b#1", "gitlab:h/a/b#1"),
        ("gitlab:h/a/b#7", "gitlab:h/a/b!7"),
    ],
)
def test_look_alikes_differ(one, other):
    assert Ref.parse(one) != Ref.parse(other)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "octo/repo#1",
        "github:octo/repo",
        "github:octo#1",
        "github:h/a/b/c#1",
        "github:octo/repo#0",
        "github:octo/repo#١",
        "github:octo/repo#" + "9" * 19,
        "github:octo/repo!1",
        "github:octo/re\npo#1",
        "gitea:octo/repo#1",
        "local:../x",
        "github:../..#1",
        "gitlab:h/a/./b#1",
    ],
)
def test_what_is_no_ref(text):
    with pytest.raises(RefError, match="such as github:octo/repo"):
        Ref.parse(text)


def test_an_item_follows_its_repository():
    assert str(Ref.parse("gitlab:h/a/b!7").within(Repo.parse("gitlab:h/c/d/e"))) == "gitlab:h/c/d/e!7"


@seeded
@given(near_misses | st.text(), st.sampled_from([Ref, Repo]))
def test_any_text_is_refused_or_survives_being_written_and_read(text, kind):
    try:
        name = kind.parse(text)
    except RefError as error:
        assert str(error).isprintable()
    else:
        assert str(kind.parse(str(name))) == str(name)
        assert kind.parse(str(name).upper()) == name
