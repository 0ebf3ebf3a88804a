// The todo list on Zero's own client. It knows the Go server only by the names of a query and four mutators.
import {
  Zero, boolean, createBuilder, createSchema, defineMutator, defineMutators, defineQueries, defineQuery, number, string, table,
} from '@rocicorp/zero';

const schema = createSchema({
  tables: [table('todos').columns({id: string(), title: string(), done: boolean(), votes: number(), created: string()}).primaryKey('id')],
});
const zql = createBuilder(schema);

const queries = defineQueries({todos: defineQuery(() => zql.todos.orderBy('created', 'asc'))});

// These show an edit at once. The server's mutators of the same names make it true.
const mutators = defineMutators({
  add: defineMutator(({tx, args: todo}) => tx.mutate.todos.insert(todo)),
  finish: defineMutator(({tx, args: id}) => tx.mutate.todos.update({id, done: true})),
  vote: defineMutator(async ({tx, args: id}) => {
    const todo = await tx.run(zql.todos.where('id', id).one());
    if (todo) await tx.mutate.todos.update({id, votes: todo.votes + 1});
  }),
  remove: defineMutator(({tx, args: id}) => tx.mutate.todos.delete({id})),
});

const zero = new Zero({schema, mutators, cacheURL: `${location.origin}/zero`});
const find = selector => document.querySelector(selector);

async function edit(name, args) {
  const result = await zero.mutate(mutators[name](args)).server;
  find('#refusal').textContent = result.type === 'error' ? result.error.message : '';
}

function item(todo) {
  const li = find('template').content.firstElementChild.cloneNode(true);
  li.classList.toggle('done', todo.done);
  li.querySelector('span').textContent = todo.title;
  li.querySelector('[name=vote]').textContent = `+${todo.votes}`;
  for (const button of li.querySelectorAll('button')) button.onclick = () => edit(button.name, todo.id);
  return li;
}

find('form').onsubmit = event => {
  event.preventDefault();
  const id = crypto.getRandomValues(new Uint32Array(4)).reduce((text, n) => text + n.toString(36), '');
  edit('add', {id, title: event.target.todo.value, done: false, votes: 0, created: new Date().toISOString()});
  event.target.reset();
};

zero.materialize(queries.todos()).addListener((todos, type, error) => {
  find('ul').replaceChildren(...todos.map(item));
  if (type === 'error') find('#refusal').textContent = error.message;
});
zero.connection.state.subscribe(state => find('#status').textContent = state.name);
