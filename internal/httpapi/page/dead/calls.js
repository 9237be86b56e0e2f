// The daemon's dead-letter routes. A query is a list of [name, value].

import {admin, follow, linesOf} from '../api.js';

// A POST has the ids of a selection in its body, since a proxy may refuse a long URL.
function optionsFor(method, queue, query, signal) {
  const isInBody = ([name]) => method === 'POST' && name === 'id', form = query.filter(isInBody);
  return {purpose: `use the dead letters of ${queue}`, query: query.filter(pair => !isInBody(pair)), body: form.length ? new URLSearchParams(form) : null, signal};
}

const run = (method, queue, path, query, {signal, report}) => follow(method, queue, path, optionsFor(method, queue, query, signal), report);

/** Waits for as long as another reader has the dead queue, of which the daemon tires after a while. */
async function read(queue, path, query, watch) {
  for (;;) {
    try {
      return await run('GET', queue, path, query, watch);
    } catch (error) {
      if (!error.problem?.busy) throw error;
    }
  }
}

export const summarize = (queue, query, watch) => read(queue, 'dead/summary', query, watch);

export const list = (queue, query, watch) => read(queue, 'dead', query, watch);

export const replay = (queue, query, watch) => run('POST', queue, 'dead/replay', query, watch);

export const drop = (queue, query, watch) => run('POST', queue, 'dead/drop', query, watch);

/** The letters whole, each as its line of JSON. */
export async function exportLines(queue, query, {signal, report}) {
  const response = await admin('POST', queue, 'dead/export', optionsFor('POST', queue, query, signal)), lines = [];
  for await (const line of linesOf(response)) report({exported: lines.push(line)});
  return lines;
}

export async function importLines(queue, body, {signal}) {
  const result = await (await admin('POST', queue, 'dead/import', {...optionsFor('POST', queue, [], signal), body})).json();
  if (result.error) throw Object.assign(new Error(result.error), {problem: result});
  return result;
}
