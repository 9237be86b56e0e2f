// The daemon's dead-letter routes. A query is a list of [name, value].

import {admin} from '../api.js';

// A 64-bit id in a header would be rounded to another id.
const keepDigits = (_, value, context) =>
  context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;

export const parseExactly = text => JSON.parse(text, keepDigits);

// A POST has the ids of a selection in its body, since a proxy may refuse a long URL.
function call(method, queue, path, query, options) {
  const isInBody = ([name]) => method === 'POST' && name === 'id', form = query.filter(isInBody);
  return admin(method, queue, path, {
    purpose: `use the dead letters of ${queue}`, query: query.filter(pair => !isInBody(pair)), body: form.length ? new URLSearchParams(form) : null, ...options,
  });
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const {value, done} = await reader.read();
    if (done) return;
    const lines = value.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield* lines;
  }
}

/** Reports each line of progress, and returns the last line. An error in that line is thrown with it. */
async function follow(method, queue, path, query, {signal, report}) {
  let last;
  for await (const text of linesOf(await call(method, queue, path, query, {accept: 'application/x-ndjson', signal}))) {
    last = parseExactly(text);
    if (!last.done) report(last);
  }
  if (!last?.done) throw new Error('the connection ended early');
  if (last.error) throw Object.assign(new Error(last.error), {problem: last});
  return last;
}

/** Waits for as long as another reader has the dead queue, of which the daemon tires after a while. */
async function read(queue, path, query, watch) {
  for (;;) {
    try {
      return await follow('GET', queue, path, query, watch);
    } catch (error) {
      if (!error.problem?.busy) throw error;
    }
  }
}

export const summarize = (queue, query, watch) => read(queue, 'dead/summary', query, watch);

export const list = (queue, query, watch) => read(queue, 'dead', query, watch);

export const replay = (queue, query, watch) => follow('POST', queue, 'dead/replay', query, watch);

export const drop = (queue, query, watch) => follow('POST', queue, 'dead/drop', query, watch);

/** The letters whole, each as its line of JSON. */
export async function exportLines(queue, query, {signal, report}) {
  const lines = [];
  for await (const line of linesOf(await call('POST', queue, 'dead/export', query, {signal}))) report({exported: lines.push(line)});
  return lines;
}

export async function importLines(queue, body, {signal}) {
  const result = await (await call('POST', queue, 'dead/import', [], {body, signal})).json();
  if (result.error) throw Object.assign(new Error(result.error), {problem: result});
  return result;
}
