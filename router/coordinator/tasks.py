"""`tasks`: a conversation's task list, which is stored in its record."""

import secrets
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from registry import Ref, Session
from router.coordinator.verbs import Answer, Call, CallPlan, RefText, Verb
from router.errors import RouterError, UsageError
from router.operations.agents import conversation
from router.operations.naming import ref_of
from router.text import one_line

MAX_TASKS = 200

Action = Literal["list", "add", "update", "remove", "reorder"]
Status = Literal["todo", "doing", "blocked", "done"]
_Short = Annotated[str, Meta(max_length=200)]
_FIELDS = ("title", "status", "note", "child")
_ALLOWED_ARGUMENTS = {"list": (), "add": _FIELDS, "update": ("id", *_FIELDS), "remove": ("id",), "reorder": ("order",)}
_REQUIRED_ARGUMENT = {"add": "title", "update": "id", "remove": "id", "reorder": "order"}


class _Task(Struct):
    id: str
    title: str
    status: Status
    note: str = ""
    child: str = ""


def tasks_of(session: Session) -> list[Answer]:
    tasks: list[Answer] = session.data.get("tasks", [])
    try:
        msgspec.convert(tasks, list[_Task])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RouterError(f"`tasks` in the record of {session.ref} cannot be read, and is kept: {error}") from None
    return [dict(task) for task in tasks]


class TaskEdit(CallPlan, frozen=True):
    ref: Ref
    action: Action
    id: str
    fields: dict[str, str]
    order: list[str]
    titles: dict[str, str]  # of the tasks that it names, for the preview

    def preview(self) -> str:
        named = [f"{key} ({title})" for key, title in self.titles.items()]
        heading = f"In the task list of {self.ref}, {self.action} {', '.join(named) or 'a task'}."
        return "\n".join([heading, *(f"> {key}: {value}" for key, value in self.fields.items())])

    def run(self, call: Call) -> Answer:
        call.subject(str(self.ref), "ref")
        holder, _ = conversation(call.app, self.ref)
        with call.app.store.edit(holder.ref) as record:
            session = record.session(self.ref) or record
            session.put("tasks", tasks := self.applied_to(tasks_of(session)))
        return {"tasks": tasks} | ({"id": self.id} if self.id else {})

    def applied_to(self, tasks: list[Answer]) -> list[Answer]:
        ids = [task["id"] for task in tasks]
        if self.action == "reorder":
            if sorted(self.order) != sorted(ids):
                raise UsageError(f"`order` must name each task once: {', '.join(ids)}")
            return sorted(tasks, key=lambda task: self.order.index(task["id"]))
        if self.action == "add":
            if len(tasks) >= MAX_TASKS:
                raise RouterError(f"a list holds at most {MAX_TASKS} tasks; remove some")
            return [*tasks, self._changed({"id": self.id, "title": "", "status": "todo"})]
        if self.id not in ids:
            raise UsageError(f"there is no task {self.id!r}; there are: {', '.join(ids) or 'none'}")
        if self.action == "remove":
            return [task for task in tasks if task["id"] != self.id]
        return [self._changed(task) if task["id"] == self.id else task for task in tasks]

    def _changed(self, task: Answer) -> Answer:
        return {key: value for key, value in (task | self.fields).items() if self.fields.get(key) != ""}


class Tasks(Verb, frozen=True):
    """Your task list, which outlasts restarts and compactions. `add` takes a title; `update` and `remove` an id;
    `reorder` every id, in `order`. An empty note or child clears it. Each answers the whole list."""

    tool = "tasks"
    plan = TaskEdit
    destructive = True

    action: Action = "list"
    id: _Short | None = None
    title: _Short | None = None
    status: Status | None = None
    note: _Short | None = None
    child: Annotated[RefText, Meta(description="The descendant that works on it")] | None = None
    order: Annotated[list[_Short], Meta(max_length=MAX_TASKS)] | None = None
    ref: Annotated[RefText, Meta(description="A descendant, for its list instead")] = ""

    @property
    def in_order(self) -> bool:
        return self.action != "list"

    def answer(self, call: Call) -> Answer | CallPlan:
        self._check_arguments()
        ref = call.subject(self.ref, "ref")
        _, session = conversation(call.app, ref)
        tasks = tasks_of(session)
        if self.action == "list":
            return {"tasks": tasks}
        key = f"t{secrets.token_hex(3)}" if self.action == "add" else (self.id or "").strip().lower()
        order = [each.strip().lower() for each in self.order or ()]
        titles = {task["id"]: one_line(task["title"]) for task in tasks}
        named = [] if self.action == "add" else order or [key]
        edit = TaskEdit(
            ref, self.action, key, self._fields(call), order, {each: titles.get(each, "") for each in named}
        )
        edit.applied_to(tasks)  # refuse an impossible edit before anyone is asked to approve it
        return edit

    def _check_arguments(self) -> None:
        given = [name for name in ("id", *_FIELDS, "order") if getattr(self, name) is not None]
        if extra := [name for name in given if name not in _ALLOWED_ARGUMENTS[self.action]]:
            raise UsageError(f"the action `{self.action}` takes no `{extra[0]}`")
        if (needed := _REQUIRED_ARGUMENT.get(self.action)) and needed not in given:
            raise UsageError(f"the action `{self.action}` needs `{needed}`")
        if self.action == "update" and given == ["id"]:
            raise UsageError(f"the action `update` needs one of: {', '.join(_FIELDS)}")

    def _fields(self, call: Call) -> dict[str, str]:
        fields = {name: one_line(value) for name in _FIELDS if (value := getattr(self, name)) is not None}
        if fields.get("title") == "":
            raise UsageError("`title` is empty")
        if fields.get("child"):
            child = ref_of(call.app, fields["child"])
            call.tree().require_descendant(call.caller, child)
            fields["child"] = str(child)
        return fields
