// Runs workloads W1-W7 against TanStack DB's Node SQLite persistence and prints
// one JSON object. docs/reference/performance.md describes the data, the workloads and its two forms.
import { execFileSync } from 'node:child_process'
import { copyFileSync, mkdtempSync, rmSync, statSync, writeSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'

const { values: flags } = parseArgs({
  options: {
    rows: { type: 'string', default: '100000' },
    api: { type: 'string', default: 'collection' },
    only: { type: 'string', default: 'W1,W2,W3,W4,W5,W6,W7,W7eager' },
    'inline-paths': { type: 'boolean', default: false },
    budget: { type: 'string', default: '3000' },
    child: { type: 'string' },
    file: { type: 'string' },
  },
})
const rows = Number(flags.rows)
const budgetMs = Number(flags.budget)
const projects = rows / 100
const BATCH = 1000
const NAME = 'tasks'

const STATUSES = ['open', 'active', 'review', 'closed']
const TEXT = 'abcdefghijklmnopqrstuvwxyz '.repeat(4)
const idOf = (i) => 't-' + (Math.imul(i, 2654435761) >>> 0).toString(16).padStart(8, '0')
const pick = (k) => (k * 7919 + 13) % rows
const rowOf = (i, rev) => ({
  id: idOf(i),
  project_id: i % projects,
  title: `Task ${i} revision ${rev}`,
  status: STATUSES[(i + rev) % 4],
  priority: (i + rev) % 5,
  updated_at: 1700000000000 + i * 1000 + rev,
  body: TEXT.slice(i % 27, (i % 27) + 72),
})
const dataset = (rev) => Array.from({ length: rows }, (_, i) => rowOf(i, rev))

function check(ok, what) {
  if (!ok) throw new Error(`wrong result: ${what}`)
}

function checkAll(found, rev) {
  let sum = 0
  for (const row of found) sum += row.updated_at - 1700000000000
  check(sum === 500 * rows * (rows - 1) + rev * rows && found.length === rows, 'all rows')
}

// Times up to `ops` calls of `step`. Past `limitMs` it stops and scales up.
async function timed(ops, step, limitMs = 0) {
  const cpu = process.cpuUsage()
  const start = performance.now()
  let done = 0
  while (done < ops && !(limitMs && performance.now() - start > limitMs)) await step(done++)
  const wall = performance.now() - start
  const { user, system } = process.cpuUsage(cpu)
  const scaled = (ms) => Math.round((ms * ops * 10) / done) / 10
  return { wall_ms: scaled(wall), cpu_ms: scaled((user + system) / 1000), ops, ops_run: done }
}

async function runChild(workload, file) {
  const db = await import('@tanstack/db')
  const peer = await import('@tanstack/node-db-sqlite-persistence')
  const { default: Database } = await import('better-sqlite3')
  const equals = (field, value) => new db.IR.Func('eq', [new db.IR.PropRef([field]), new db.IR.Value(value)])

  // Storage alone: no in-memory collection, no live query.
  async function openAdapter(persistence) {
    const { adapter } = persistence
    let { latestSeq: seq } = await adapter.getStreamPosition(NAME)
    return {
      write: (type, batch, truncate) => {
        seq++
        const mutations = batch.map((value) => ({ type, key: value.id, value }))
        return adapter.applyCommittedTx(NAME, { txId: `tx-${seq}`, term: 1, seq, rowVersion: seq, truncate, mutations })
      },
      index: (field) => adapter.ensureIndex(NAME, field, { expressionSql: [JSON.stringify(new db.IR.PropRef([field]))] }),
      all: async () => (await adapter.loadSubset(NAME, {})).map((r) => r.value),
      where: async (field, value) => (await adapter.loadSubset(NAME, { where: equals(field, value) })).map((r) => r.value),
    }
  }

  // What an application uses: a persisted collection fed by a sync source.
  async function openCollection(persistence, syncMode) {
    const source = {}
    const started = new Promise((resolve) => (source.resolve = resolve))
    const sync = (controls) => {
      controls.markReady()
      source.resolve(controls)
      return { loadSubset: () => true }
    }
    const collection = db.createCollection(
      peer.persistedCollectionOptions({
        id: NAME, getKey: (row) => row.id, schemaVersion: 1, persistence, syncMode, startSync: true, sync: { sync },
      }),
    )
    const controls = await started
    if (!collection.isReady()) await new Promise((resolve) => collection.onFirstReady(resolve))
    return {
      write: (type, batch, truncate) => {
        controls.begin()
        if (truncate) controls.truncate()
        for (const value of batch) controls.write({ type, value })
        return controls.commit() // settles after SQLite commits
      },
      index: async (field) => {
        collection.createIndex((row) => row[field], { indexType: db.BasicIndex })
        await new Promise((resolve) => setTimeout(resolve, 50))
      },
      all: async () => collection.toArray,
      get: (id) => collection.get(id),
      where: (field, value) => db.queryOnce((q) => q.from({ t: collection }).where(({ t }) => db.eq(t[field], value))),
    }
  }

  let database
  function open(syncMode) {
    database = new Database(file)
    if (flags['inline-paths']) inlinePaths(database)
    const persistence = peer.createNodeSQLitePersistence({ database })
    return flags.api === 'adapter' ? openAdapter(persistence) : openCollection(persistence, syncMode)
  }
  const stored = async () =>
    (await peer.createNodeSQLitePersistence({ database }).adapter.loadSubset(NAME, {})).map((r) => r.value)
  const isRow = (row, i) => check(row?.id === idOf(i) && row.title === rowOf(i, 0).title, `row ${i}`)

  const workloads = {
    async W1() {
      const store = await open('eager')
      await store.index('project_id')
      const data = dataset(0)
      const result = await timed(rows / BATCH, (k) => store.write('insert', data.slice(k * BATCH, (k + 1) * BATCH)))
      return { ...result, verify: async () => checkAll(await stored(), 0) }
    },
    async W2() {
      const store = await open('eager')
      const data = Array.from({ length: rows / 20 }, (_, k) => rowOf(pick(k), 1))
      const result = await timed(data.length, (k) => store.write('update', [data[k]]))
      const verify = async () => check((await stored()).filter((r) => r.updated_at % 1000 === 1).length === data.length, 'updates')
      return { ...result, verify }
    },
    W3: () => timed(1, async () => checkAll(await (await open('eager')).all(), 0)),
    async W4() {
      const store = await open('on-demand')
      await store.index('project_id')
      return timed(projects, async (k) => {
        const project = pick(k) % projects
        const found = await store.where('project_id', project)
        check(found.length === 100 && found.every((r) => r.project_id === project), `project ${project}`)
      }, budgetMs)
    },
    async W5() {
      const store = await open('on-demand')
      await store.index('id')
      return timed(rows / 10, async (k) => isRow((await store.where('id', idOf(pick(k))))[0], pick(k)), budgetMs)
    },
    async W6() {
      const store = await open('eager')
      const data = dataset(2)
      const result = await timed(1, () => store.write('insert', data, true))
      return { ...result, verify: async () => checkAll(await stored(), 2) }
    },
    async W7() {
      isRow((await (await open('on-demand')).where('id', idOf(rows / 2)))[0], rows / 2)
      return sinceStart()
    },
    async W7eager() {
      isRow((await open('eager')).get(idOf(rows / 2)), rows / 2)
      return sinceStart()
    },
  }

  const { verify, ...result } = await workloads[workload]()
  result.peak_rss_bytes = process.resourceUsage().maxRSS * 1024
  await verify?.()
  check(database.pragma('journal_mode', { simple: true }) === 'wal', 'journal_mode')
  check(database.pragma('synchronous', { simple: true }) === 1, 'synchronous')
  database.close()
  if (workload === 'W1' || workload === 'W2') result.file_bytes = statSync(file).size
  writeSync(1, JSON.stringify(result))
  process.exit(0)
}

// The peer indexes json_extract(value, '$.f') but queries json_extract(value, ?),
// which SQLite cannot match to that index. This shows its speed were that fixed.
function inlinePaths(database) {
  const prepare = database.prepare.bind(database)
  database.prepare = (sql) => {
    if (!sql.includes('json_extract(value, ?)')) return prepare(sql)
    return {
      all(...params) {
        const rest = []
        let next = 0
        const inlined = sql.replace(/json_extract\(value, \?\)|\?/g, (match) => {
          const param = params[next++]
          if (match !== '?') return `json_extract(value, '${param}')`
          rest.push(param)
          return match
        })
        return prepare(inlined).all(...rest)
      },
    }
  }
}

function sinceStart() {
  const { user, system } = process.cpuUsage()
  return { wall_ms: Math.round(performance.now()), cpu_ms: Math.round((user + system) / 1000) }
}

function runAll() {
  if (!(rows > 0) || rows % BATCH !== 0 || rows % 7919 === 0) throw new Error('--rows must be a multiple of 1000, and not of 7919')
  if (!['collection', 'adapter'].includes(flags.api)) throw new Error('--api must be collection or adapter')
  const dir = mkdtempSync(join(tmpdir(), 'peer-bench-'))
  const spawn = (workload, file) =>
    JSON.parse(execFileSync(process.execPath, [
      fileURLToPath(import.meta.url), '--child', workload, '--file', file,
      '--rows', flags.rows, '--api', flags.api, '--budget', flags.budget,
      ...(flags['inline-paths'] ? ['--inline-paths'] : []),
    ], { stdio: ['ignore', 'pipe', 'inherit'] }))
  try {
    const loaded = join(dir, 'loaded.db')
    const report = { rows, api: flags.api, inline_paths: flags['inline-paths'], node: process.version, W1: spawn('W1', loaded) }
    for (const workload of flags.only.split(',')) {
      if (workload === 'W1' || (workload === 'W7eager' && flags.api === 'adapter')) continue
      const copy = join(dir, `${workload}.db`)
      copyFileSync(loaded, copy)
      report[workload] = spawn(workload, copy)
      rmSync(copy)
    }
    console.log(JSON.stringify(report))
  } finally {
    rmSync(dir, { recursive: true, force: true })
  }
}

if (flags.child) await runChild(flags.child, flags.file)
else runAll()
