// What each state asks of the operator.

// In the order of the list: the most pressing first.
const HINTS = new Map([
  ['stalled', 'The supervisor is trying to repair this. If it lasts, check the queue on the broker and restart the process.'],
  ['refused', 'Make the config agree with the queue on the broker, or grant the permission. It is tried again by itself.'],
  ['moving', 'The broker’s address now leads to another cluster. The supervisor moves there by itself once the old one is drained, so stop publishing to that one.'],
  ['blocked', 'Check the broker for a memory or disk alarm, and any queue that the reason names. Messages go on by themselves once that is mended.'],
  ['holding', 'Check that the handler is up, and its URL and credentials. Messages use no attempts meanwhile.'],
  ['failing', 'Read the handler’s log. Failed messages use up their attempts; a pause stops that.'],
  ['connecting', 'This should pass within seconds. If not, check the broker and the network.'],
  ['silent', 'No message has come within expect_every. Check the publishers, and the queue’s bindings.'],
  ['paused', 'This process takes no messages from the queue until it is resumed.'],
]);
const ORDER = [...HINTS.keys()];

const TARGET_HINTS = new Map([
  ['refused', 'Make the exchange or queue on the broker, or grant the permission. It is tried again by itself.'],
  ['moving', 'The broker’s address now leads to another cluster. The supervisor moves there by itself.'],
  ['blocked', 'Check the broker for a memory or disk alarm, and any queue that the reason names.'],
]);

const TAKES_MESSAGES = ['flowing', 'idle', 'silent', 'standby', 'ready'];

export const hintFor = queue => HINTS.get(queue.state) ?? '';

export const hintForTarget = target => TARGET_HINTS.get(target.state) ?? hintFor(target);

/** Why messages sent to the queue would not be handled just now, or nothing. */
export const hindranceOf = report => report && !TAKES_MESSAGES.includes(report.state) && `The queue is ${report.state}: ${report.reason}.`;

export const isProblem = queue => queue.status !== 'ok';

export const keepsMessagesWaiting = queue => HINTS.has(queue.state) && queue.state !== 'silent';

export function toneOf(queue) {
  if (queue.state === 'stalled' || queue.state === 'refused') return 'bad';
  if (isProblem(queue)) return 'warn';
  return {paused: 'note', flowing: 'good', ready: 'good'}[queue.state] ?? 'quiet';
}

// Flowing and idle rank the same, or rows would jump with every message.
export function rank(queue) {
  if (queue.status === 'failed') return -1;
  if (HINTS.has(queue.state)) return ORDER.indexOf(queue.state);
  return ORDER.length + (queue.dead ? 0 : 1);
}

export const problemsFirst = queues => queues.toSorted((a, b) => rank(a) - rank(b));
