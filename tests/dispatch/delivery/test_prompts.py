from registry import Ref
from router.dispatch.delivery import prompts
from router.events import Event


def test_a_brief_opens_with_a_capital_and_leaves_the_askers_name_as_it_is(desk):
    desk.accept(Event(key="start", kind="start", ref=Ref.parse("github:octo/repo#15"), actor="the user"))
    (brief,) = desk.queue("github:octo/repo#15")
    assert prompts.section(brief).startswith("[router] Your brief: the user asks you to work on github:octo/repo#15")
