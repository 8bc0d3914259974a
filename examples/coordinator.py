"""What a coordinating agent does with its tools, as a script. It needs the `mcp` extra.

It has to run as an agent: in a pane that `router sessions register REF` has adopted. From another terminal, answer
each of its requests with `router approvals list` and `router approvals approve ID`.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

CHILDREN = [
    {"name": "api", "message": "Add the endpoint, with tests."},
    {"name": "oops", "message": "This entry is denied, and the others go on.", "harness": "no-such-harness"},
    {"name": "client", "message": "Call the new endpoint from the client."},
    {"name": "manual", "message": "Describe the new endpoint in the manual."},
]


async def coordinate(call):
    batch = await call("spawn_batch", children=CHILDREN)
    refs = [result["child_ref"] for result in batch["results"]]
    print("started:", *refs)
    for denied in batch["denied"]:
        print(f"denied entry {denied['index']}: {denied['reason']}")

    task = await call("tasks", action="add", title="The endpoint", status="doing", child=refs[0])
    await call("send", ref=refs[0], message="Name it /v2/items.")
    while (await call("wait", refs=refs, mode="all"))["timed_out"]:
        print("still working")

    for ref in refs:
        child = await call("inspect", ref=ref, limit=3)
        print(f"{ref} is {child['state']}:", [message["text"] for message in child["messages"]])
    await call("tasks", action="update", id=task["id"], status="done")
    print("closed:", *(await call("close_all_children", reason="the work is in"))["closed"])


async def main():
    # The server learns from the pane's environment who is calling.
    server = StdioServerParameters(command=sys.executable, args=["-m", "router", "mcp"], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise RuntimeError(f"{tool}: {result.content[0].text}")
            return result.structured_content

        await coordinate(call)


if __name__ == "__main__":
    asyncio.run(main())
