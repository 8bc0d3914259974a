"""The main job from end to end, through real HTTP and real tmux, on a seat that is thrown away."""

from router.operations.demo.stage import staged
from router.operations.demo.story import tell

__all__ = ["staged", "tell"]
