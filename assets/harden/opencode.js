// Written by `kitty harden`. `kitty harden --remove` deletes it.
import { execFileSync } from "node:child_process";

export const KittyPolicy = async ({ directory }) => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    const input = JSON.stringify({ tool, args, cwd: directory });
    const answer = JSON.parse(execFileSync({kitty}, ["policy", "hook", "opencode"], { input }));
    if (answer.cancel) throw new Error(answer.errorMessage);
  },
});
