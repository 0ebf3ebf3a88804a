// PowerSync's own Node client does a first sync of ROWS rows from URL into FILE, and prints its figures.
import { readFileSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { PowerSyncDatabase, Schema, SyncStreamConnectionMethod, Table, column } from '@powersync/node';

const [url, file, rowsText] = process.argv.slice(2);
const rows = Number(rowsText);

// Only Linux has these files. Zero stands for unknown.
function counter(name, label) {
  try {
    return Number(readFileSync(`/proc/self/${name}`, 'utf8').match(`${label}:\\s*(\\d+)`)[1]);
  } catch {
    return 0;
  }
}

const tasks = new Table(
  { project_id: column.integer, title: column.text, status: column.text, priority: column.integer, updated_at: column.integer, body: column.text },
  { indexes: { project: ['project_id'] } });

const began = performance.now();
const cpuBefore = process.cpuUsage();
const db = new PowerSyncDatabase({
  schema: new Schema({ tasks }),
  database: { dbFilename: basename(file), dbLocation: dirname(file), implementation: { type: 'node:sqlite' } },
});
db.connect(
  { fetchCredentials: async () => ({ endpoint: url, token: 'none' }), uploadData: () => new Promise(() => {}) },
  { connectionMethod: SyncStreamConnectionMethod.HTTP });
await db.waitForFirstSync();
const cpu = process.cpuUsage(cpuBefore);
const figures = {
  wall_ms: performance.now() - began,
  cpu_ms: (cpu.user + cpu.system) / 1000,
  peak_rss_bytes: counter('status', 'VmHWM') * 1024,
  written_bytes: counter('io', 'wchar'),
};

const got = await db.get('SELECT count(*) AS rows, sum((updated_at - 1700000000000) / 1000) AS sum FROM tasks');
if (got.rows !== rows || got.sum !== rows * (rows - 1) / 2) {
  throw new Error(`wrong result: ${got.rows} rows whose numbers add up to ${got.sum}`);
}
await db.close();
console.log(JSON.stringify({ ...figures, file_bytes: statSync(file).size }));
process.exit(0);
