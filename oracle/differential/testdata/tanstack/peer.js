// Plays histories on @tanstack/db. Each line of input is a list of steps, and each line of
// output has the results of the live queries after every step. It uses no network.
//
// This file translates queries and reshapes results. It never filters, sorts or limits rows.
import { createInterface } from "node:readline";
import * as db from "@tanstack/db";

const idOf = (table, key) => `${table}/${key}`;
const field = (row, path) => path.reduce((object, name) => object[name], row);
const isNull = (value) => db.or(db.isNull(value), db.isUndefined(value));

function condition(filter, row, table) {
  const operands = () => filter.of.map((operand) => condition(operand, row, table));
  switch (filter.op) {
    case "and":
    case "or":
    case "not":
      return db[filter.op](...operands());
    case "null":
      return isNull(field(row, filter.field));
    case "in":
      return db.inArray(field(row, filter.field), filter.values);
    case "key":
      return db.inArray(row._id, filter.values.map((key) => idOf(table, key)));
    default:
      return db[filter.op](field(row, filter.field), filter.values[0]);
  }
}

function filtered(tables, q, alias) {
  const { table } = q;
  const builder = new db.Query().from({ [alias]: tables[table].collection });
  return q.filter ? builder.where((rows) => condition(q.filter, rows[alias], table)) : builder;
}

// ordered asks for our order: nulls lowest unless a term says otherwise, strings by code unit, and ties by key.
function ordered(builder, q, alias) {
  for (const term of [...(q.order ?? []), { field: ["key"] }]) {
    const direction = { direction: term.desc ? "desc" : "asc", nulls: !term.desc === !term.nulls_high ? "first" : "last" };
    builder = builder.orderBy((rows) => field(rows[alias], term.field), { ...direction, stringSort: "lexical" });
  }
  return builder;
}

// grouped returns a builder of totals by one top-level field, in the order of that field.
function grouped(tables, q, alias) {
  const [[by]] = q.group.by;
  const totals = (row) => q.group.totals.map((total) => [total.as, db[total.op](field(row, total.field ?? ["_id"]))]);
  return filtered(tables, q, alias)
    .groupBy((rows) => rows[alias][by])
    .select((rows) => ({ [by]: rows[alias][by], ...Object.fromEntries(totals(rows[alias])) }))
    .orderBy((rows) => rows.$selected[by]);
}

// translate returns a builder whose results are {row, ...relations}. link ties it to a parent row.
function translate(tables, q, alias, link) {
  if (q.group) return grouped(tables, q, alias);
  let builder = filtered(tables, q, alias);
  if (link) {
    // Left to itself, an include relates a null to a null.
    const foreign = (rows) => field(rows[alias], link.foreign);
    builder = builder.where((rows) => db.eq(foreign(rows), link.local)).where((rows) => db.not(isNull(foreign(rows))));
  }
  builder = ordered(builder, q, alias);
  const related = (q.related ?? []).map((r) => ({ query: {}, ...r, alias: alias + r.as }));
  for (const r of related.filter((r) => r.link !== "include")) {
    const on = (rows) => db.eq(field(rows[alias], r.local), field(rows[r.alias], r.foreign));
    builder = builder.join({ [r.alias]: filtered(tables, r.query, `${r.alias}_`) }, on, r.link === "join" ? "inner" : "left");
    builder = ordered(builder, r.query, r.alias);
  }
  if (q.skip) builder = builder.offset(q.skip);
  if (q.take !== undefined) builder = builder.limit(q.take);
  return builder.select((rows) => {
    const selected = { row: rows[alias].text };
    for (const r of related) {
      const link = { local: field(rows[alias], r.local), foreign: r.foreign };
      selected[r.as] = r.link === "include" ? db.toArray(translate(tables, r.query, r.alias, link)) : rows[r.alias].text;
    }
    return selected;
  });
}

function reshape(result, q) {
  if (q.group) return Object.fromEntries([q.group.by[0][0], ...q.group.totals.map((total) => total.as)].map((name) => [name, result[name]]));
  const row = JSON.parse(result.row);
  for (const { as, link, query = {} } of q.related ?? []) {
    row[as] = link === "include" ? result[as].map((child) => reshape(child, query)) : JSON.parse(result[as] ?? "null");
  }
  return row;
}

function openTable(name) {
  const table = { rows: new Map() };
  table.collection = db.createCollection({
    getKey: (row) => row._id,
    startSync: true,
    sync: {
      rowUpdateMode: "full",
      sync(sync) {
        table.sync = sync;
        sync.markReady();
      },
    },
  });
  // Each row carries its own text, which a query selects free of the library's extra fields.
  table.stored = (row) => ({ ...row, key: row._id.slice(row._id.indexOf("/") + 1), text: JSON.stringify(row) });
  return [name, table];
}

// commit gives a table the net effect of its writes, in one transaction.
function commit(table, writes) {
  const before = new Map(table.rows);
  for (const { id, field, value } of writes) {
    if (value === undefined) table.rows.delete(id);
    else if (!field) table.rows.set(id, value);
    else if (table.rows.has(id)) table.rows.set(id, { ...table.rows.get(id), [field]: value });
  }
  table.sync.begin();
  for (const id of new Set(writes.map((write) => write.id))) {
    const [old, row] = [before.get(id), table.rows.get(id)];
    if (row) table.sync.write({ type: old ? "update" : "insert", value: table.stored(row) });
    else if (old) table.sync.write({ type: "delete", value: table.stored(old) });
  }
  return table.sync.commit();
}

async function play(steps) {
  const tables = Object.fromEntries(["s", "t", "u"].map(openTable));
  const live = new Map();
  const answers = [];
  for (const { writes = [], queries } of steps) {
    for (const [name, table] of Object.entries(tables)) {
      await commit(table, writes.filter((write) => write.table === name));
    }
    for (const [number, collection] of live) {
      if (!queries[number]) live.delete(number), await collection.cleanup();
    }
    for (const [number, q] of Object.entries(queries)) {
      if (!live.has(number)) live.set(number, db.createLiveQueryCollection({ query: translate(tables, q, "x"), startSync: true }));
      await live.get(number).preload();
    }
    // A window refills through promises, and all of those run before the next turn of the event loop.
    await new Promise(setImmediate);
    answers.push(Object.fromEntries([...live].map(([number, c]) => [number, c.toArray.map((r) => reshape(r, queries[number]))])));
  }
  for (const collection of [...live.values(), ...Object.values(tables).map((table) => table.collection)]) await collection.cleanup();
  return answers;
}

console.warn = () => {}; // advice to add indexes

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await play(JSON.parse(line)).then((answers) => ({ answers }), (error) => ({ error: error.stack }));
  console.log(JSON.stringify(reply));
}
