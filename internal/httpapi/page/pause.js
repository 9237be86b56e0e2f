// Pause and resume. A subject is {queue} or {queue, key}.

import {command, fetchKeys, whyFailed} from './api.js';
import {$} from './dom.js';
import {clock} from './format.js';
import {latestReport, nextOverview, refresh} from './poll.js';
import {ask} from './question.js';
import {lossWhileWaiting} from './risks.js';
import {notice} from './toast.js';

// A request that got no answer may still be on its way for this many polls.
const POLLS_IN_DOUBT = 15;

const PAUSE = {
  path: 'pause', yes: 'Pause', doing: 'Pausing', done: 'paused', pauses: true,
  text: 'No replica sends its messages to the handler until it is resumed. They wait on the broker.',
};
const RESUME = {path: 'resume', yes: 'Resume', doing: 'Resuming', done: 'resumed', pauses: false, text: 'Its messages go to the handler again.'};

const reasonField = $('#pause-reason');

// The reasons that have been typed and are not known to be stored, by the name of their subject.
const drafts = new Map();

export const isPaused = report => Boolean(report?.pause);

export const toggleLabel = report => (isPaused(report) ? RESUME : PAUSE).yes;

/** Says who has paused a queue or a key, when and why, or nothing. */
export function pauseWords(report) {
  if (!isPaused(report)) return '';
  const {by, at, reason, local} = report.pause;
  return `Paused by ${by} at ${clock(at)}${local ? ', in this process only' : ''}${reason && `: ${reason}`}`;
}

function nameOf({queue, key}) {
  if (key === undefined) return queue;
  return `${key ? `the key “${key}”` : 'the empty key'} of ${queue}`;
}

/** Resolves to whether the subject is paused, or to nothing if that cannot be read. */
async function readPaused({queue, key}) {
  await nextOverview();
  if (key === undefined) return isPaused(latestReport(queue));
  return fetchKeys(queue).then(({keys}) => isPaused(keys.find(report => report.key === key)), () => undefined);
}

async function awaitTruth(subject, action, error, result) {
  const name = nameOf(subject), doubt = `Not known whether the ${action.path} of ${name} has taken effect: ${whyFailed(error)}.`;
  let paused;
  result.say(doubt);
  for (let polls = 0; polls < POLLS_IN_DOUBT; polls++) {
    paused = await readPaused(subject);
    if (paused === action.pauses) return `Now ${name} is ${action.done}.`;
    result.say(paused === undefined ? doubt : `${doubt} So far it has not.`);
  }
  return paused === undefined ? doubt : `The ${action.path} of ${name} has not taken effect.`;
}

async function send(subject, action, reason) {
  const name = nameOf(subject), result = notice(`${action.doing} ${name}…`, {topic: `pause ${name}`});
  try {
    const {paused, note} = await command(subject.queue, action.path, {purpose: `${action.path} ${name}`, query: [['key', subject.key], ['reason', reason]]});
    drafts.delete(name);
    result.end(`${paused ? 'Paused' : 'Resumed'} ${name} ${note}.`);
  } catch (error) {
    result.end(error.problem ? `Could not ${action.path} ${name}: ${error.message}.` : await awaitTruth(subject, action, error, result));
  }
  refresh();
}

/** reportNow gives the subject as it is shown. The question fixes what is done, and tells what changes while it is open. */
export async function togglePause(subject, reportNow) {
  const name = nameOf(subject), about = pauseWords(reportNow()), action = about ? RESUME : PAUSE;
  function warning() {
    const latest = pauseWords(reportNow()), queue = latestReport(subject.queue);
    if (latest !== about) return latest ? `Meanwhile: ${latest}` : 'It has been resumed meanwhile.';
    return action.pauses && queue && lossWhileWaiting(queue);
  }
  reasonField.value = drafts.get(name) ?? '';
  const agreed = await ask({title: `${action.yes} ${name}?`, about, text: action.text, yes: action.yes, warning, fields: action.pauses && $('#pause-options')});
  if (action.pauses) drafts.set(name, reasonField.value);
  if (agreed) await send(subject, action, action.pauses ? reasonField.value.trim() : undefined);
}
