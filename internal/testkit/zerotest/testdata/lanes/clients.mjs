// Drives stock clients, each of which is a tab with a name.
import {Zero, defineMutator, defineMutators, defineQueries, defineQuery} from '@rocicorp/zero';
import {build, schema, serve, zql} from './shared.mjs';

// The client pauses for 5 s before it reconnects, and has no setting for that.
const realTimeout = setTimeout;
globalThis.setTimeout = (callback, delay, ...args) => realTimeout(callback, delay === 5000 ? 10 : delay, ...args);

const tabs = new Map();

// A socket that is deaf closes at the next poke, before its client has seen that.
globalThis.WebSocket = class extends WebSocket {
  constructor(url, protocol) {
    super(url, protocol);
    const client = new URL(url).searchParams.get('clientID');
    const tab = [...tabs.values()].find(t => t.zero.clientID === client);
    tab.socket = this;
    tab.sockets++;
    this.addEventListener('message', event => {
      if (!this.deaf) return;
      event.stopImmediatePropagation();
      if (typeof event.data === 'string' && event.data.startsWith('["pokeStart"')) this.close();
    });
  }
};

const queries = defineQueries({
  any: defineQuery(({args}) => build(args)),
  refused: defineQuery(({args}) => build(args)),
  mark: defineQuery(() => zql.marks),
});

// The results are compared once all is confirmed, so what a mutator shows meanwhile does not matter.
const mutators = defineMutators({bump: defineMutator(async () => {}), move: defineMutator(async () => {})});

function watch(tab, name, request) {
  const view = tab.zero.materialize(request, {ttl: tab.ttl});
  const watched = {view};
  view.addListener((data, type, error) => {
    Object.assign(watched, {data, type, error});
    tab.changed?.();
  });
  tab.views.set(name, watched);
}

async function until(tab, what, done) {
  const stuck = AbortSignal.timeout(60_000);
  stuck.onabort = () => tab.changed?.();
  while (!done()) {
    const state = tab.zero.connection.state.current;
    if (stuck.aborted || state.name === 'error' || state.name === 'needs-auth') {
      throw new Error(`waiting for ${what}, the client is in the state ${JSON.stringify(state)}`);
    }
    await new Promise(resolve => tab.changed = resolve);
  }
}

const commands = {
  open(_, {Tab, URL, User, Token, Store, TTL}) {
    const zero = new Zero({
      schema, mutators, cacheURL: URL, userID: User, auth: Token, storageKey: Store, kvStore: 'mem',
      pingTimeoutMs: 60_000, queryChangeThrottleMs: 0, logSink: {log() {}},
      onClientStateNotFound() {}, onUpdateNeeded() {},
    });
    const tab = {zero, ttl: TTL, views: new Map(), outcomes: [], pending: 0, sockets: 0};
    tabs.set(Tab, tab);
    zero.connection.state.subscribe(() => tab.changed?.());
    watch(tab, '', queries.mark());
  },
  watch(tab, {Name, Named, Query}) {
    watch(tab, Name, queries[Named](Query));
  },
  unwatch(tab, {Name}) {
    tab.views.get(Name).view.destroy();
    tab.views.delete(Name);
  },
  async mutate(tab, {Named, Args, Deaf}) {
    tab.socket.deaf = Deaf;
    let result;
    tab.zero.mutate(mutators[Named](Args)).server.then(r => {
      result = r;
      tab.changed?.();
    });
    await until(tab, 'a mutation', () => result);
    return result.type === 'success' ? 'applied' : `${result.error.type}: ${result.error.message}`;
  },
  async cut(tab) {
    const before = tab.sockets;
    tab.socket.close();
    await until(tab, 'a new socket', () => tab.sockets > before && tab.zero.connection.state.current.name === 'connected');
  },
  auth(tab, {Token}) {
    return tab.zero.connection.connect({auth: Token});
  },
  // settle returns the results once they are whole, and the tab shows a mark for its role.
  async settle(tab, {Role, Mark}) {
    const marked = () => tab.views.get('').data.some(mark => mark.id === Role && mark.n === Mark);
    await until(tab, `the mark ${Mark}`, () => marked() && [...tab.views.values()].every(w => w.type === 'complete' || w.type === 'error'));
    const results = [...tab.views].filter(([name]) => name);
    return Object.fromEntries(results.map(([name, w]) => [name, w.type === 'error' ? `refused: ${w.error.message}` : w.data]));
  },
  // fail returns why the client has stopped.
  async fail(tab) {
    const failed = await until(tab, 'an error', () => false).catch(error => error);
    return failed.message;
  },
  async close(tab, {Tab}) {
    await tab.zero.close();
    tabs.delete(Tab);
  },
};

await serve(command => commands[command.Op](tabs.get(command.Tab), command));
