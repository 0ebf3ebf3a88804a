// The API server behind stock zero-cache, on Zero's own helpers. It has the queries, permissions and
// mutators of oracle/zero. Its second argument is the database's URL. It answers any line with its own URL.
import {once} from 'node:events';
import {createServer} from 'node:http';
import {json} from 'node:stream/consumers';
import {handleMutateRequest, handleQueryRequest} from '@rocicorp/zero/server';
import {zeroPostgresJS} from '@rocicorp/zero/server/adapters/postgresjs';
import postgres from 'postgres';
import {build, schema, serve, tables, zql} from './shared.mjs';

const dbProvider = zeroPostgresJS(schema, postgres(process.argv[3], {onnotice() {}}));

function query(name, args, {user, role}) {
  const guard = (q, table) => role === 'admin' || !tables[table].Links?.access ? q : q.whereExists('access', m => m.where('person', user));
  if (name === 'mark') return zql.marks.where('id', role);
  if (name === 'any') return build(args, guard);
  throw new Error('not for you');
}

const mutators = {
  async bump(tx, {id}) {
    const issue = await tx.run(zql.issues.where('id', id).one());
    if (!issue) throw new Error('no such issue');
    await tx.mutate.issues.update({id, rank: (issue.rank ?? 0) + 1});
  },
  // It writes before it checks, so a refusal has something to undo.
  async move(tx, {id, project}, {user}) {
    if (!await tx.run(zql.issues.where('id', id).one())) throw new Error('no such issue');
    await tx.mutate.issues.update({id, project});
    await tx.mutate.notes.upsert({id: 'moved', issue: id, project, person: user, due: null});
    if (!await tx.run(zql.members.where('project', project).where('person', user).one())) throw new Error('not a member');
  },
};

const server = createServer(async (request, response) => {
  const url = new URL(request.url, 'http://localhost');
  const [user, role] = request.headers.authorization.slice('Bearer '.length).split(':');
  const common = {body: await json(request), query: url.searchParams, userID: user, logLevel: 'error'};
  const answer = url.pathname === '/query'
    ? await handleQueryRequest({...common, schema, handler: (name, args) => query(name, args, {user, role})})
    : await handleMutateRequest({
      ...common, dbProvider, logSink: {log() {}},
      handler: transact => transact((tx, name, args) => mutators[name](tx, args, {user})),
    });
  response.setHeader('Content-Type', 'application/json').end(JSON.stringify(answer));
});
await once(server.listen(0, '127.0.0.1'), 'listening');
await serve(() => `http://127.0.0.1:${server.address().port}`);
