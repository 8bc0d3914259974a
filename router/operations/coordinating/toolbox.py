"""Every verb that agents have as a tool."""

from router.operations.coordinating import (
    batches,
    loop_verbs,
    notifying,
    replying,
    seat_listing,
    spawning,
    steering,
    tasks,
    watching,
)
from router.operations.coordinating.verbs import Verb

VERBS: list[type[Verb]] = [
    spawning.Spawn,
    batches.SpawnBatch,
    steering.Send,
    watching.Inspect,
    watching.List,
    watching.WaitFor,
    steering.Cancel,
    steering.Close,
    steering.CloseAllChildren,
    steering.Delete,
    seat_listing.ListSeats,
    tasks.Tasks,
    notifying.Notify,
    replying.Reply,
    loop_verbs.LoopStatus,
    loop_verbs.LoopAdvance,
]
BY_NAME = {verb.tool: verb for verb in VERBS}
