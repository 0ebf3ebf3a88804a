// Serves rxdb-server on loopback. Each line of input ends the last server, starts one with
// no documents and prints its address. The end of input ends the process.
//
// /all/1 has every document. /todos/1 has those of the owner that the Authorization header
// names. /public/1 hides the field "secret". POST /cleanup removes the tombstones.
import { createInterface } from 'node:readline';
import { createRxDatabase, addRxPlugin } from 'rxdb/plugins/core';
import { RxDBMigrationSchemaPlugin } from 'rxdb/plugins/migration-schema';
import { getRxStorageMemory } from 'rxdb/plugins/storage-memory';
import { createRxServer } from 'rxdb-server/plugins/server';
import { RxServerAdapterExpress as adapter, HTTP_SERVER_BY_EXPRESS } from 'rxdb-server/plugins/adapter-express';

addRxPlugin(RxDBMigrationSchemaPlugin);

const schema = {
  version: 1,
  primaryKey: 'id',
  type: 'object',
  properties: { id: { type: 'string', maxLength: 100 }, owner: { type: 'string' } },
  required: ['id'],
};

function authHandler({ authorization = 'u1' }) {
  if (authorization === 'expired') throw new Error('expired');
  return { data: { owner: authorization }, validUntil: Infinity };
}

function ownDocuments({ data }, query) {
  return { ...query, selector: { ...query.selector, owner: { $eq: data.owner } } };
}

async function start(name) {
  const database = await createRxDatabase({ name, storage: getRxStorageMemory(), multiInstance: false });
  database.onDestroy = []; // rxdb-server 15 expects this list, which RxDB has since renamed
  const { todos: collection } = await database.addCollections({
    todos: { schema, autoMigrate: false, migrationStrategies: { 1: (document) => document } },
  });
  const server = await createRxServer({ database, adapter, authHandler, hostname: '127.0.0.1', port: 0 });
  server.addReplicationEndpoint({ name: 'all', collection });
  server.addReplicationEndpoint({ name: 'todos', collection, queryModifier: ownDocuments });
  server.addReplicationEndpoint({ name: 'public', collection, serverOnlyFields: ['secret'] });
  server.serverApp.post('/cleanup', async (_, response) => {
    await collection.storageInstance.cleanup(-60_000); // whatever their age
    response.end();
  });
  await server.start();
  const http = HTTP_SERVER_BY_EXPRESS.get(server.serverApp);
  console.log(`http://127.0.0.1:${http.address().port}`);
  return async () => {
    http.close();
    http.closeAllConnections();
    await database.remove();
  };
}

let stop, count = 0;
for await (const _ of createInterface({ input: process.stdin })) {
  await stop?.();
  stop = await start(`test${count++}`);
}
process.exit();
