// Claude Code's side of the channel: a mod that takes its calls from the bridge. channel.py describes the protocol.

let socketPath;
let state = "idle";
let stopped = false; // by a person's Escape; Claude Code then drops our prompts until a person sends one
let turnId;
let aborted = false; // we ended the latest turn
let loading = true; // our MCP server
let measuredAt = 0;
let wake = () => {};
const outbox = [];
const calls = new Map(); // the tool calls that need permission, by Claude Code's id for them
const costs = new Map(); // each session's dollars when we first saw it; a resumed one starts with its earlier cost

const MEASURE_EVERY = 30000; // ms, within a long turn
const TOOLS_TIMEOUT = 30000; // ms
const STATES = { idle: "idle", busy: "working", waiting: "needs-input" };
const newId = () => crypto.randomUUID().replaceAll("-", "").slice(-16);

async function post($, verb, fields = {}) {
  const init = { method: "POST", body: JSON.stringify(fields), socketPath, timeoutMs: 60000 };
  return JSON.parse((await $.http.fetch(`http://bridge/agent/${verb}`, init)).text);
}

// A hook's own calls are cancelled with its turn, so one loop outside every hook posts what the hooks have to tell.
function tell(verb, fields) {
  return new Promise((done) => {
    outbox.push({ verb, fields, done });
    wake();
  });
}

async function drain($) {
  for (;;) {
    while (!outbox.length) await new Promise((resolve) => (wake = resolve));
    const { verb, fields, done } = outbox.shift();
    if (socketPath) await post($, verb, fields).catch(() => {}); // Claude Code goes on as usual without the bridge
    done();
  }
}

async function serve($) {
  for (let failures = 0; failures < 3; ) {
    const call = await post($, "next").catch(() => undefined);
    failures = call ? 0 : failures + 1;
    if (call?.verb) void reply($, call);
  }
}

async function reply($, call) {
  const fields = await carryOut($, call).catch((error) => ({ error: String(error) }));
  tell("reply", { call: call.call, ...fields });
}

async function carryOut($, call) {
  if (call.verb === "status" && loading && state === "idle") return { link: "starting", state: "working" };
  if (call.verb === "status") return { state, stopped, draft: (await $.prompt.read()).text };
  if (call.verb === "answer") return { won: answer(call) };
  if (call.verb === "interrupt") return { interrupted: await interrupt($) };
  void submit($, call);
  return {};
}

async function submit($, { id, text }) {
  const result = await $.prompt.submit({ text, asUser: true }).catch((error) => ({ drop: String(error) }));
  if (result.drop === undefined) tell("entered", { id });
  else tell("dropped", { id, reason: result.drop });
}

// A turn does not wait for an MCP server, and the brief names our tools.
async function loadTools($) {
  try {
    await Promise.race([$.mcp.connect("router"), $.clock.sleep(TOOLS_TIMEOUT)]);
  } catch {} // an older Claude Code may lack these calls
  loading = false;
}

async function interrupt($) {
  if (!turnId) return false;
  aborted = true;
  return $.turn.abort({ turnId }).then(() => true, () => false);
}

function describe({ tool_name, tool_input }) {
  if (tool_name !== "AskUserQuestion") {
    return { kind: "permission", text: `${tool_name}\n${JSON.stringify(tool_input, null, 2)}`, questions: [] };
  }
  const questions = tool_input.questions.map((one) => ({ text: one.question, options: one.options, multiple: !!one.multiSelect }));
  return { kind: "choice", text: questions.map((one) => one.text).join("\n"), questions };
}

// Resolves to the router's decision, or to nothing once the dialog has been answered in the pane.
async function ask($, request, signal) {
  const same = (call) => call.tool === request.tool_name && JSON.stringify(call.input) === JSON.stringify(request.tool_input);
  const waiting = [...calls.values()].filter((call) => !call.id && call.agentId === request.agent_id);
  const call = waiting.find(same) ?? waiting.find(({ tool }) => tool === request.tool_name);
  if (!call) return undefined; // we could not tell when its dialog closes
  const decision = new Promise((decide) => Object.assign(call, { id: newId(), input: request.tool_input, decide }));
  signal.addEventListener("abort", () => call.by || settleInPane(call, "withdrawn"));
  await tell("asked", { id: call.id, ...describe(request) });
  // A hook may run for seconds only, but its clock stands still during a call of Claude Code's.
  for (let held = {}; !call.by && !held.error; ) held = await post($, "hold", { id: call.id }).catch((error) => ({ error }));
  return call.by ? decision : undefined;
}

function answer({ id, outcome, answers, reason }) {
  const call = [...calls.values()].find((call) => call.id === id);
  if (!call || call.by) return false;
  call.by = "router";
  if (outcome === "deny") call.decide({ behavior: "deny", message: reason || "The user refused this." });
  else if (outcome === "allow") call.decide({ behavior: "allow", updatedInput: call.input });
  else {
    const chosen = Object.fromEntries(call.input.questions.map(({ question }, index) => [question, answers[index]]));
    call.decide({ behavior: "allow", updatedInput: { ...call.input, answers: chosen } });
  }
  tell("settled", { id, by: "router", outcome, answers });
  return true;
}

function settleInPane(call, outcome, answers = []) {
  if (!call?.id || call.by === "router") return;
  call.by = "pane";
  call.decide(undefined);
  tell("settled", { id: call.id, by: "pane", outcome, answers });
}

async function spent($) {
  measuredAt = Date.now();
  const { cost, startedAt } = await $.session.usage();
  if (!cost) return {};
  if (!costs.has(startedAt)) costs.set(startedAt, { id: newId(), before: cost.usd });
  const { id, before } = costs.get(startedAt);
  return { [id]: { usd: cost.usd - before } };
}

function tokens(used) {
  const input_tokens = used.input_tokens + used.cache_creation_input_tokens;
  return { input_tokens, output_tokens: used.output_tokens, cached_tokens: used.cache_read_input_tokens };
}

export function register(on) {
  on("session.start", async ($, e, next) => {
    socketPath = await $.env.get("ROUTER_CHANNEL");
    await spent($);
    void loadTools($);
    void drain($);
    if (socketPath) void serve($);
    return next(e);
  });

  on("session.state", async ($, e, next) => {
    const before = state;
    state = STATES[e.status];
    if (before === "needs-input" || state === "idle") tell("report", { state, usage: await spent($) });
    return next(e);
  });

  on("session.stop", ($, e, next) => {
    stopped = true;
    return next(e);
  });

  on("prompt.submit", ($, e, next) => {
    if (e.origin?.kind === "composer") stopped = false;
    return next(e);
  });

  on("turn.start", async ($, e, next) => {
    if (e.agentId === undefined) [turnId, stopped, aborted] = [e.turnId, false, false];
    await spent($);
    return next(e);
  });

  on("turn.complete", ($, e, next) => {
    if (e.turnId === turnId) turnId = undefined;
    return next(e);
  });

  // The transcript has no entry with what a compaction has cost.
  on("session.compact", async ($, e, next) => {
    const result = await next(e);
    if (result.usage) tell("report", { usage: { ...(await spent($)), [newId()]: tokens(result.usage) } });
    return result;
  });

  // A permission request does not name its tool call. These three tell which it is, and what became of it.
  on("tool.check", async ($, e, next) => {
    const result = await next(e);
    if (e.tool_use_id) calls.set(e.tool_use_id, { tool: e.tool, input: e.input, agentId: e.agentId });
    return result;
  });

  on("tool.run", async ($, e, next) => {
    const call = calls.get(e.tool_use_id);
    calls.delete(e.tool_use_id);
    if (e.tool !== "AskUserQuestion") settleInPane(call, "allow");
    else settleInPane(call, "answered", e.questions.map(({ question }) => e.answers?.[question] ?? ""));
    return next(e);
  });

  on("tool.call", async ($, e, next) => {
    try {
      return await next(e);
    } finally {
      const call = calls.get(e.tool_use_id);
      calls.delete(e.tool_use_id);
      settleInPane(call, aborted ? "withdrawn" : "deny");
      if (Date.now() - measuredAt > MEASURE_EVERY) tell("report", { usage: await spent($).catch(() => ({})) });
    }
  });

  on("classic.PermissionRequest", async ($, e, next) => {
    const result = await next(e);
    const decision = result.decision ?? (await ask($, e, next.signal));
    return decision ? { ...result, decision } : result;
  });
}
