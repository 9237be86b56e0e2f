// Calls to the daemon. URLs are relative, so the page works behind a path prefix.

import {askToken, forgetToken, savedToken} from './token.js';

const POLL_TIMEOUT = 5000;
const PAUSE_TIMEOUT = 10_000;

async function checked(response) {
  if (response.ok) return response;
  const problem = await response.json().catch(() => null); // a proxy's error is not JSON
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
  return {...await response.json(), now: Date.parse(response.headers.get('Date')), received: performance.now()};
}

/** Asks for the token until the daemon takes it. The timeout leaves out the time spent typing. */
export async function admin(method, queue, path, {accept = 'application/json', body, signal, timeout}) {
  for (let wrong = false; ; wrong = true) {
    const token = savedToken() ?? await askToken(wrong);
    const response = await fetch(`api/v1/queues/${encodeURIComponent(queue)}/${path}`, {
      method, body, signal: signal ?? AbortSignal.timeout(timeout), headers: {Accept: accept, ...authorization(token)},
    });
    if (response.status !== 401) return checked(response);
    forgetToken();
  }
}

export const fetchKeys = async queue => (await admin('GET', queue, 'keys', {timeout: POLL_TIMEOUT})).json();

export const setPaused = (queue, paused) => admin('POST', queue, paused ? 'pause' : 'resume', {timeout: PAUSE_TIMEOUT});
