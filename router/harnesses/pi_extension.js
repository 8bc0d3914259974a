// Reports pi's activity to the router, and offers it the router's MCP server.
import { spawnSync } from "node:child_process";

const REPORTS = {
  session_start: () => ({}),
  input: (event) => ({ state: "working", prompt: event.text }),
  agent_start: () => ({ state: "working" }),
  agent_settled: () => ({ state: "idle", turn_ended: true }),
  ui_prompt_start: () => ({ state: "needs-input" }),
  ui_prompt_end: (_, ctx) => ({ state: ctx.isIdle() ? "idle" : "working" }),
  session_compact: () => ({ compacted: true }),
};

export default function (pi) {
  const [command, ...args] = JSON.parse(process.env.ROUTER_MCP);
  // A call may await an approval, hence the long time-out.
  if (command) pi.registerMcpServer("router", { command, args, exposure: "direct", timeout: 86400 });

  for (const [name, describe] of Object.entries(REPORTS)) {
    pi.on(name, (event, ctx) => {
      const sessions = ctx.sessionManager;
      const report = { session_id: sessions.getSessionId(), transcript: sessions.getSessionFile(), ...describe(event, ctx) };
      spawnSync("/bin/sh", ["-c", process.env.ROUTER_HOOK], { input: JSON.stringify(report), timeout: 15000 });
    });
  }
}
