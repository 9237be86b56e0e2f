// The daemon's dead-letter routes. A query is a list of [name, value].

import {admin} from '../api.js';

// A 64-bit id in a header would be rounded to another id.
const keepDigits = (_, value, context) =>
  context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;

export const parseExactly = text => JSON.parse(text, keepDigits);

const pathOf = (route, query) => `${route}?${new URLSearchParams(query.filter(([, value]) => value !== undefined))}`;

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
async function follow(method, queue, path, {signal, report}) {
  let last;
  for await (const text of linesOf(await admin(method, queue, path, {accept: 'application/x-ndjson', signal}))) {
    last = parseExactly(text);
    if (!last.done) report(last);
  }
  if (!last?.done) throw new Error('the connection ended early');
  if (last.error) throw Object.assign(new Error(last.error), {problem: last});
  return last;
}

const WITH_PROGRESS = ['progress', true];

export const summarize = (queue, query, watch) => follow('GET', queue, pathOf('dead/summary', [...query, WITH_PROGRESS]), watch);

export const list = (queue, query, watch) => follow('GET', queue, pathOf('dead', [...query, WITH_PROGRESS]), watch);

export const replay = (queue, query, watch) => follow('POST', queue, pathOf('dead/replay', query), watch);

export const drop = (queue, query, watch) => follow('POST', queue, pathOf('dead/drop', query), watch);

/** The letters whole, each as its line of JSON. */
export async function exportLines(queue, query, {signal, report}) {
  const lines = [];
  for await (const line of linesOf(await admin('GET', queue, pathOf('dead/export', query), {signal}))) report({exported: lines.push(line)});
  return lines;
}

export async function importLines(queue, body, {signal}) {
  const result = await (await admin('POST', queue, 'dead/import', {body, signal})).json();
  if (result.error) throw Object.assign(new Error(result.error), {problem: result});
  return result;
}
