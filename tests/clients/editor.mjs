// The official SDK's client, as an editor would drive `muster acp`. tests/hosts.rs scripts the model.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";
import * as acp from "../../target/tools/node_modules/@agentclientprotocol/sdk/dist/v1/acp.js";

const [muster, mcpServer] = process.argv.slice(2);
const cwd = process.cwd();
const { session } = acp.methods.agent;

/** Runs `work` against a Muster of its own. `choices` names the option to pick for each request, in order. */
async function withAgent(choices, work) {
  const agent = spawn(muster, ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
  const seen = { updates: /** @type {any[]} */ ([]), asked: /** @type {any[]} */ ([]), onUpdate: () => {} };
  await acp
    .client({ name: "editor" })
    .onNotification(acp.methods.client.session.update, ({ params }) => {
      seen.updates.push(params.update);
      seen.onUpdate();
    })
    .onRequest(acp.methods.client.session.requestPermission, ({ params }) => {
      seen.asked.push({ ...params.toolCall, onDisk: readFileSync("notes.txt", "utf8") });
      const name = choices.shift();
      const option = params.options.find((it) => it.name === name);
      assert(option, JSON.stringify(params));
      return { outcome: { outcome: "selected", optionId: option.optionId } };
    })
    .connectWith(acp.ndJsonStream(Writable.toWeb(agent.stdin), /** @type {any} */ (Readable.toWeb(agent.stdout))), async (peer) => {
      const hello = await peer.request(acp.methods.agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
      assert.equal(hello.agentInfo?.name, "muster");
      await work(peer, seen);
    });
  assert.deepEqual(choices, []);
  agent.stdin.end();
  assert.equal((await once(agent, "exit"))[0], 0);
}

const said = (seen, kind) => seen.updates.filter((it) => it.sessionUpdate === kind).map((it) => it.content.text).join("");
const prompt = (peer, sessionId, text, ...more) => peer.request(session.prompt, { sessionId, prompt: [{ type: "text", text }, ...more] });
let id = "";

await withAgent(["Allow", "Blue", "Accept", "Not yet"], async (peer, seen) => {
  const mcpServers = [{ name: "everything", command: mcpServer, args: [], env: [] }];
  id = (await peer.request(session.new, { cwd, mcpServers })).sessionId;
  const link = { type: "resource_link", name: "notes.txt", uri: pathToFileURL("notes.txt").href };
  assert.equal((await prompt(peer, id, "edit", link)).stopReason, "end_turn");
  assert.equal(said(seen, "agent_thought_chunk"), "Hmm.");
  assert.equal(said(seen, "agent_message_chunk"), "Edited.");
  assert.match(seen.asked[0].title, /call an MCP server/);
  const offer = seen.asked[2];
  assert.match(offer.title, /Accept 1 file .* Verified/);
  assert.deepEqual([offer.onDisk, offer.content[1].oldText, offer.content[1].newText], ["old\n", "old\n", "new\n"]);
  assert.equal(readFileSync("notes.txt", "utf8"), "new\n");
  assert(seen.updates.some((it) => it.sessionUpdate === "usage_update" && it.cost.amount > 0));

  await prompt(peer, id, "more");
  assert(!existsSync("more.txt"));
  seen.onUpdate = () => seen.updates.at(-1).sessionUpdate === "tool_call" && peer.notify(session.cancel, { sessionId: id });
  assert.equal((await prompt(peer, id, "sleep")).stopReason, "cancelled");
  await assert.rejects(prompt(peer, "99", "hello"), /no session 99/);
});

await withAgent(["Drop the change"], async (peer, seen) => {
  assert.deepEqual((await peer.request(session.list, { cwd })).sessions.map((it) => it.sessionId), [id]);
  await peer.request(session.load, { sessionId: id, cwd, mcpServers: [] });
  assert.equal(said(seen, "user_message_chunk"), "edit @notes.txtmoresleep");
  await assert.rejects(peer.request(session.setConfigOption, { sessionId: id, configId: "model", value: "nobody/x" }), /unknown model/);
  await peer.request(session.setConfigOption, { sessionId: id, configId: "model", value: "other/x" });
  await prompt(peer, id, "again");
  await peer.request(session.close, { sessionId: id });
});
