// Runs queries over given rows in the ZQL engine that Zero's client uses.
import {MemorySource} from '../node_modules/@rocicorp/zero/out/zql/src/ivm/memory-source.js';
import {makeSourceChangeAdd} from '../node_modules/@rocicorp/zero/out/zql/src/ivm/source.js';
import {QueryDelegateBase} from '../node_modules/@rocicorp/zero/out/zql/src/query/query-delegate-base.js';
import {build, schema, serve} from './shared.mjs';

class Engine extends QueryDelegateBase {
  defaultQueryComplete = true;
  enableNotExists = true;
  #sources = {};

  constructor(rows) {
    super();
    for (const {name, columns, primaryKey} of Object.values(schema.tables)) {
      const source = this.#sources[name] = new MemorySource(name, columns, primaryKey);
      for (const row of rows[name] ?? []) Array.from(source.push(makeSourceChangeAdd(row)));
    }
  }

  getSource(name) {
    return this.#sources[name];
  }
}

await serve(({Rows, Queries}) => {
  const engine = new Engine(Rows);
  return Promise.all(Queries.map(spec => engine.run(build(spec))));
});
