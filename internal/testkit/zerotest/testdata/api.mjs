// The API server of source/zero's tests, on Zero's own helpers. It takes the database's URL,
// prints its own, and ends with its standard input.
import {createServer} from 'node:http';
import {ApplicationError, createBuilder, createSchema, number, string, table} from '@rocicorp/zero';
import {handleMutateRequest, handleQueryRequest} from '@rocicorp/zero/server';
import {zeroPostgresJS} from '@rocicorp/zero/server/adapters/postgresjs';
import postgres from 'postgres';

const items = name =>
  table(name).columns({num: number(), grp: number(), pos: number(), parent: number(), rev: number()}).primaryKey('num');
const pairs = table('pairs').columns({name: string(), rank: number(), note: string()}).primaryKey('name', 'rank');
const schema = createSchema({tables: [items('items'), items('eager'), items('demand'), pairs]});
const zql = createBuilder(schema);
const dbProvider = zeroPostgresJS(schema, postgres(process.argv[2]));

const forbiddenGroup = 99;

function query(name, args) {
  if (name === 'all') {
    return zql[args.table];
  }
  if (name !== 'group') {
    throw new Error(`no query ${name}`);
  }
  if (args.grp === forbiddenGroup) {
    throw new ApplicationError('not a member');
  }
  return zql[args.table].where('grp', args.grp);
}

async function mutate(tx, name, args) {
  if (name === 'update') {
    await tx.mutate[args.table].update(args.value);
    return undefined;
  }
  if (name !== 'bump') {
    throw new Error(`no mutator ${name}`);
  }
  if (args.by < 0) {
    throw new ApplicationError('it only goes up', {details: {code: 'downward'}});
  }
  await tx.dbTransaction.query('UPDATE items SET rev = rev + $1 WHERE num = $2', [args.by, args.num]);
  return {bumped: args.num};
}

// The token "good-alice" is alice's. "reader-alice" is hers too, but may not mutate.
async function answer(request) {
  const url = new URL(request.url, 'http://127.0.0.1');
  const chunks = await Array.fromAsync(request);
  const body = JSON.parse(Buffer.concat(chunks));
  const [kind, userID] = request.headers.authorization?.slice('Bearer '.length).split('-') ?? ['good', null];
  const common = {body, query: url.searchParams, userID, logLevel: 'error'};
  if (kind !== 'good' && kind !== 'reader') {
    return [401, {}];
  }
  if (url.pathname === '/query') {
    return [200, await handleQueryRequest({...common, schema, handler: query})];
  }
  if (kind === 'reader') {
    return [403, {}];
  }
  return [200, await handleMutateRequest({...common, dbProvider, handler: transact => transact(mutate)})];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch(error => [500, {message: String(error)}]);
  response.writeHead(status, {'content-type': 'application/json'}).end(JSON.stringify(body));
});
server.keepAliveTimeout = 0;
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on('end', () => process.exit()).resume();
