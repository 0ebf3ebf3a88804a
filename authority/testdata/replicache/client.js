// Runs the published Replicache client against the mount point in argv. Each line of stdin
// is a command, answered by one line of stdout.
import { createInterface } from "node:readline";

const [mount, user] = process.argv.slice(2);

// The client's only way out is fetch, which may reach nothing but the server under test.
const strays = [];
const realFetch = globalThis.fetch;
globalThis.fetch = (request, options) => {
  const url = request.url ?? String(request);
  if (url.startsWith(mount + "/")) return realFetch(request, options);
  strays.push(url);
  return Promise.reject(new Error(`refused to fetch ${url}`));
};
globalThis.navigator ??= { userAgent: "node" };

const { Replicache } = await import("replicache");

const problems = [];
const replicache = new Replicache({
  name: user,
  auth: user,
  kvStore: "mem",
  pushURL: mount + "/push",
  pullURL: mount + "/pull",
  pullInterval: null,
  // Commands decide when to push, so that mutations can be pending.
  pushDelay: 3_600_000,
  logLevel: "error",
  logSinks: [{ log: (_level, _context, ...args) => problems.push(args.join(" ")) }],
  mutators: {
    async increment(tx, key) {
      const row = await tx.get("t/" + key);
      await tx.set("t/" + key, { n: (row?.n ?? 0) + 1 });
    },
    refuse: (tx) => tx.set("t/refused", { n: 0 }),
    set: (tx, { key, value }) => tx.set(key, value),
  },
});
let forgotten = false;
replicache.onClientStateNotFound = () => (forgotten = true);

const commands = {
  mutate: ({ name, args }) => replicache.mutate[name](args),
  push: () => replicache.push({ now: true }),
  pull: () => replicache.pull({ now: true }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  await commands[command.do](command);
  const rows = Object.fromEntries(await replicache.query((tx) => tx.scan().entries().toArray()));
  const pending = (await replicache.experimentalPendingMutations()).length;
  console.log(JSON.stringify({ rows, pending, forgotten, problems: problems.splice(0), strays }));
}
await replicache.close();
process.exit(0);
