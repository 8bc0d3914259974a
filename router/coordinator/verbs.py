"""What a verb is made of. Its fields are its arguments, and its docstring is what a model reads about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta, Struct

from registry import StoreError
from router.agents.prompts import TEXT_LIMIT
from router.app import App
from router.errors import RouterError, UsageError, Wait
from router.operations.callers import Caller
from router.text import clean, quote

FAULTS = (RouterError, StoreError, Wait)  # what a call may end in without a bug of ours

Answer = dict[str, Any]
RefText = Annotated[str, Meta(max_length=500, description="A ref such as github:octo/repo#15 or local:name, or a URL")]


@dataclass(frozen=True)
class Call:
    app: App
    caller: Caller | None = None  # None is a person
    cancelled: Callable[[], bool] = lambda: False
    progress: Callable[[str], object] = lambda _news: None
    hung_up: Callable[[], bool] = lambda: False  # it is cancelled only because its client has gone

    @property
    def needs_approval(self) -> bool:
        return bool(self.caller) and self.app.config.coordinator.approve == "ask"


class CallPlan(Struct, frozen=True):
    """All that a call will do, with nothing left to choose. It is stored while it waits for approval."""

    def preview(self) -> str:
        raise NotImplementedError

    def run(self, call: Call) -> Answer:
        raise NotImplementedError


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    @classmethod
    def parse(cls, given: object) -> Self:
        """The one validator. A null stands for an argument that was left out."""
        if isinstance(given, Mapping):
            given = {name: value for name, value in given.items() if value is not None}
            if unknown := [name for name in given if name not in cls.__struct_fields__]:
                raise UsageError(cls._unknown(unknown[0]))
        try:
            return msgspec.convert(given, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(cls._misfit(str(error).replace("`$.", "`"))) from None

    @classmethod
    def schema(cls) -> dict[str, Any]:
        """As the JSON Schema that every model's API takes: no references, no nulls, and a type for each choice."""
        (root,), parts = msgspec.json.schema_components([cls], ref_template="{name}")
        inlined: dict[str, Any] = _inline(root, parts)
        return {key: value for key, value in inlined.items() if key not in ("title", "description")}

    @classmethod
    def _misfit(cls, fault: str) -> str:
        shape = cls.schema()["properties"].get(fault.rpartition(" - at ")[2].strip("`"), {})
        choices = shape.get("enum", ())
        return f"bad arguments: {fault}" + (f"; it is one of: {', '.join(choices)}" if choices else "")

    @classmethod
    def _unknown(cls, name: str) -> str:
        known = cls.__struct_fields__
        nearest = "".join(f" (did you mean `{word}`?)" for word in get_close_matches(name.lower(), known, n=1))
        return f"there is no argument {name[:100]!r}{nearest}; there are: {', '.join(known) or 'none'}"


class Verb(Arguments, frozen=True):
    tool: ClassVar[str]  # its name
    plan: ClassVar[type[CallPlan] | None] = None  # what `answer` may give
    read_only: ClassVar[bool] = False
    destructive: ClassVar[bool] = False
    open_to_tester: ClassVar[bool] = False
    for_people: ClassVar[tuple[str, ...]] = ()  # arguments that are of no use to an agent

    def answer(self, call: Call) -> Answer | CallPlan:
        """The answer or, for what needs approval, the plan. Making a plan changes nothing."""
        raise NotImplementedError

    @property
    def in_order(self) -> bool:
        """Whether this call must not overtake the caller's earlier ones."""
        return False


def _inline(schema: Any, parts: Mapping[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inline(item, parts) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rest = {key: _inline(value, parts) for key, value in schema.items() if key != "$ref" and value is not None}
    if {"type": "null"} in rest.get("anyOf", ()):
        return rest.pop("anyOf")[0] | rest
    if "enum" in rest:
        return {"type": "string"} | rest
    return _inline(parts[schema["$ref"]], parts) | rest if "$ref" in schema else rest


# A caller's words: checked on the way in, and shown in a preview.

PREVIEWED = 2000


def checked_message(text: str, *, may_be_empty: bool = False) -> str:
    """Cleaned here, so that the agent gets just what the preview shows, and no longer than a prompt carries uncut."""
    if len(text) <= TEXT_LIMIT:  # what is longer is refused without the work of cleaning it
        text = clean(text).strip()
    if len(text.encode(errors="replace")) > TEXT_LIMIT:
        raise UsageError(f"`message` is over {TEXT_LIMIT:,} bytes; put the rest in a file, and name that")
    if not (text or may_be_empty):
        raise UsageError("`message` is empty")
    return text


def excerpt(text: str) -> str:
    """Quoted, so that no line of it can pass for a line of the preview's own."""
    rest = len(text) - PREVIEWED
    note = f"\n[cut here: {rest:,} more characters, which `router approvals list --format json` shows]"
    return quote(text[:PREVIEWED]) + (note if rest > 0 else "")


def located(ref: object, seat: str) -> str:
    return f"{ref} on the seat {seat}" if seat else str(ref)
