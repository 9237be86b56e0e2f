// Calls to the daemon. URLs are relative, so the page works behind a path prefix.

import {askToken, forgetToken, savedToken} from './token.js';

const POLL_TIMEOUT = 5000;
const COMMAND_TIMEOUT = 10_000;

async function checked(response) {
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const problem = typeof body?.error === 'string' ? body : null; // anything else is a proxy's
  throw Object.assign(new Error(problem?.error ?? `HTTP status ${response.status}`), {status: response.status, problem});
}

function authorization(token) {
  if (token === null) return {};
  const bytes = String.fromCharCode(...new TextEncoder().encode(token)); // fetch takes a header as bytes
  return {Authorization: `Bearer ${bytes}`};
}

/** The overview, with `now` by the daemon's clock: the browser's may be off. */
export async function fetchOverview() {
  const headers = authorization(savedToken()); // with it, reasons and events name the message that they are about
  const response = await checked(await fetch('api/v1/queues', {headers, signal: AbortSignal.timeout(POLL_TIMEOUT)}));
  const overview = await response.json();
  // A target's risks are those of its delayed messages.
  const publish = (overview.publish ?? []).map(target => ({...target, risks: target.delayed.risks}));
  return {...overview, publish, now: Date.parse(response.headers.get('Date')), received: performance.now()};
}

/** A queue of an overview. That in which a target's delayed messages fall due has dead letters too, and its target's state. */
export function reportIn({queues, publish}, name) {
  const target = publish.find(({delayed}) => delayed.queue === name);
  return queues.find(queue => queue.name === name) ?? (target && {...target, dead: target.delayed.dead, totals: {dead: 0}});
}

function urlOf(queue, path, query) {
  // A browser would take these two names for steps in the path.
  if (queue === '.' || queue === '..') return urlOf('-', path, [['queue', queue], ...query]);
  return `api/v1/queues/${encodeURIComponent(queue)}/${path}?${new URLSearchParams(query.filter(([, value]) => value !== undefined))}`;
}

/**
 * Asks for the token until the daemon takes it, and says for what purpose. The timeout leaves out the time
 * spent typing. An error has a `problem` only if it is known what was done.
 */
export async function admin(method, queue, path, {purpose, query = [], accept = 'application/json', body, signal, timeout}) {
  for (let wrong = false; ; wrong = true) {
    const token = savedToken() ?? await askToken(purpose, wrong);
    const response = await fetch(urlOf(queue, path, query), {
      method, body, signal: signal ?? AbortSignal.timeout(timeout), headers: {Accept: accept, ...authorization(token)},
    });
    if (response.status !== 401) return checked(response);
    forgetToken();
  }
}

// A 64-bit id in a header would be rounded to another id.
const keepDigits = (_, value, context) =>
  context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;

export const parseExactly = text => JSON.parse(text, keepDigits);

export async function* linesOf(response) {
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

/** Reports each line of a route's progress, and returns the last line. An error in that line is thrown with it. */
export async function follow(method, queue, path, options, report) {
  let last;
  for await (const text of linesOf(await admin(method, queue, path, {...options, accept: 'application/x-ndjson'}))) {
    last = parseExactly(text);
    if (!last.done) report(last);
  }
  if (!last?.done) throw new Error('the connection ended early');
  if (last.error) throw Object.assign(new Error(last.error), {problem: last});
  return last;
}

export const UNREACHABLE = 'the supervisor does not answer';

export const whyFailed = error => error.name === 'TimeoutError' || error instanceof TypeError ? UNREACHABLE : error.message;

export const fetchKeys = async queue => (await admin('GET', queue, 'keys', {purpose: `see the keys of ${queue}`, timeout: POLL_TIMEOUT})).json();

export const command = async (queue, path, options) => (await admin('POST', queue, path, {...options, timeout: COMMAND_TIMEOUT})).json();
