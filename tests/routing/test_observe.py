from functools import reduce
from itertools import permutations

import pytest

from registry import Ref
from router.events import Event, Item, Seen
from router.routing.observe import observe

PULL = Ref.parse("github:octo/repo#16")
STORY = [("opened", 1, "a"), ("pushed", 2, "b"), ("pushed", 3, "c"), ("comment", 4, None)]


@pytest.mark.parametrize("arrival", list(permutations(STORY)))
def test_the_head_is_the_last_one_pushed_though_a_comment_that_names_none_overtakes_it(arrival):
    events = [
        Event(key=kind, kind=kind, ref=PULL, item=Item(pull=True, updated_at=at, head=head))
        for kind, at, head in arrival
    ]
    assert reduce(observe, events, Seen(ref=PULL)).item.head == "c"
