// What the scripts of oracle/zero share. Each gets the tables as JSON in its first argument.
import {createInterface} from 'node:readline';
import * as zero from '@rocicorp/zero';

export const tables = JSON.parse(process.argv[2]);

const built = Object.fromEntries(Object.entries(tables).map(([name, t]) => {
  const columns = Object.entries(t.Columns).map(([column, type]) => [column, t.Key.includes(column) ? zero[type]() : zero[type]().optional()]);
  return [name, zero.table(name).columns(Object.fromEntries(columns)).primaryKey(...t.Key)];
}));

const hop = h => ({sourceField: h.From, destField: h.To, destSchema: built[h.Table]});

export const schema = zero.createSchema({
  tables: Object.values(built),
  relationships: Object.entries(tables).filter(([, t]) => t.Links).map(([name, t]) =>
    zero.relationships(built[name], ({many}) =>
      Object.fromEntries(Object.entries(t.Links).map(([link, hops]) => [link, many(...hops.map(hop))])))),
});

export const zql = zero.createBuilder(schema);

// build returns the ZQL of a generated query. guard may narrow each table that it reads.
export function build(spec, guard = q => q, q = zql[spec.Table]) {
  q = guard(q, spec.Table);
  if (spec.Where) q = q.where(eb => condition(eb, spec.Where, guard));
  for (const term of spec.Order ?? []) q = q.orderBy(term.Column, term.Desc ? 'desc' : 'asc');
  if (spec.Start) q = q.start(spec.Start, {inclusive: spec.Inclusive ?? false});
  if (spec.Limit !== undefined) q = q.limit(spec.Limit);
  for (const r of spec.Related ?? []) q = q.related(r.Link, inner => build(r.Query, guard, inner));
  return q;
}

function condition(eb, c, guard) {
  switch (c.Op) {
    case 'and':
    case 'or':
    case 'not':
      return eb[c.Op](...c.Of.map(operand => condition(eb, operand, guard)));
    case 'exists':
      return eb.exists(c.Related.Link, inner => build(c.Related.Query, guard, inner));
    default:
      return eb.cmp(c.Column, c.Op, c.Value ?? null);
  }
}

// serve answers each line of JSON on the standard input with one on the output, until the input ends.
export async function serve(answer) {
  console.log = console.info = console.warn = console.error;
  for await (const line of createInterface({input: process.stdin})) {
    let reply;
    try {
      reply = {Value: await answer(JSON.parse(line))};
    } catch (error) {
      reply = {Error: String(error?.stack ?? error)};
    }
    process.stdout.write(JSON.stringify(reply) + '\n');
  }
  process.exit(0);
}
