from registry import Ref
from router.agents import prompts
from router.events import Event


def test_a_brief_opens_with_a_capital_and_leaves_the_askers_name_as_it_is(desk):
    desk.accept(Event(key="start", kind="start", ref=Ref.parse("github:octo/repo#15"), actor="the user"))
    (brief,) = desk.queue("github:octo/repo#15")
    assert prompts.section(brief).startswith("[router] Your brief: the user asks you to work on github:octo/repo#15")


def test_only_the_event_that_may_have_been_heard_is_marked_as_a_repeat(desk):
    desk.accept(Event(key="start", kind="start", ref=Ref.parse("github:octo/repo#15"), text="old"))
    (old,) = desk.queue("github:octo/repo#15")
    new = old._replace(brief=False, event=Event(key="new", kind="message", text="new"))
    parts = prompts.compose("id", [old._replace(repeat=True), new], first=False).split("\n\n")
    assert [("Possible repeat" in part, part[-3:]) for part in parts[:-1]] == [(True, "old"), (False, "new")]
