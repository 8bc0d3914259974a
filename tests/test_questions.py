"""What an answer's words mean."""

import pytest

from registry import Ref
from router.errors import UsageError
from router.harnesses.channel import Option
from router.questions import MAX_ANSWER, Answer, Part, Question


def part(*labels, multiple=False):
    return Part("Which?", tuple(map(Option, labels)), multiple)


def parsed(parts, *words):
    kind = "choice" if parts else "permission"
    question = Question(id="q", ref=Ref.parse("local:a"), kind=kind, text="", at=0, asker="a", parts=tuple(parts))
    return question.parse(Answer("q", words, "octo"))


@pytest.mark.parametrize(
    ("parts", "words", "meant"),
    [
        ([], [" ALLOW "], "allow"),
        ([part("Red", "Blue")], ["deny"], "deny"),
        ([part("Red", "Blue")], ["blue"], ["Blue"]),
        ([part("Red", "Blue"), part("Red")], ["2", "Green, please"], ["Blue", "Green, please"]),
        ([part("2", "1")], ["1"], ["1"]),
        ([part("Allow", "Deny")], ["deny"], ["Deny"]),
        ([part("Red", "Blue", multiple=True)], ["1, blue"], ["Red, Blue"]),
        ([part("Red", "Blue")], ["1, 2"], ["1, 2"]),
    ],
)
def test_an_answer_is_a_decision_a_label_a_number_or_free_text(parts, words, meant):
    assert parsed(parts, *words) == meant


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([], ["yes"]),
        ([], ["allow", "allow"]),
        ([part("Red")], ["allow"]),
        ([part("Red")], [" "]),
        ([part("Red"), part("Red")], ["1"]),
        ([part("Red")], ["x" * (MAX_ANSWER + 1)]),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(parts, words):
    with pytest.raises(UsageError):
        parsed(parts, *words)
