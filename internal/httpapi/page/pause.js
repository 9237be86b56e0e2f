// Pause and resume.

import {command, whyFailed} from './api.js';
import {latestReport, nextOverview, refresh} from './poll.js';
import {ask} from './question.js';
import {lossWhileWaiting} from './risks.js';
import {notice} from './toast.js';

// A request that got no answer may still be on its way for this many polls.
const POLLS_IN_DOUBT = 15;

const PAUSE = {
  path: 'pause', yes: 'Pause', doing: 'Pausing', done: 'Paused', leavesPaused: true,
  text: 'This process takes no more messages from it, until it is resumed or the process ends.',
};
const RESUME = {
  path: 'resume', yes: 'Resume', doing: 'Resuming', done: 'Resumed', leavesPaused: false,
  text: 'Its messages go to the handler again.',
};

export const isPaused = report => report?.state === 'paused';

async function awaitTruth(name, action, error, result) {
  const doubt = `Not known whether the ${action.path} of ${name} has taken effect: ${whyFailed(error)}.`;
  result.say(doubt);
  for (let polls = 0; polls < POLLS_IN_DOUBT; polls++) {
    await nextOverview();
    if (isPaused(latestReport(name)) === action.leavesPaused) return `${name} is ${action.done.toLowerCase()} now.`;
    result.say(`${doubt} So far it has not.`);
  }
  return `The ${action.path} of ${name} has not taken effect.`;
}

async function send(name, action) {
  const result = notice(`${action.doing} ${name}…`);
  try {
    const {note} = await command(name, action.path, {purpose: `${action.path} ${name}`});
    result.end(`${action.done} ${name} ${note}.`);
  } catch (error) {
    result.end(error.problem ? `Could not ${action.path} ${name}: ${error.message}.` : await awaitTruth(name, action, error, result));
  }
  refresh();
}

/** The question fixes what is done, whatever becomes of the queue while it is open. */
export async function togglePause(name) {
  const action = isPaused(latestReport(name)) ? RESUME : PAUSE;
  function warning() {
    const report = latestReport(name);
    if (isPaused(report) === action.leavesPaused) return `It has been ${action.done.toLowerCase()} meanwhile.`;
    return action.leavesPaused && report && lossWhileWaiting(report);
  }
  if (await ask({title: `${action.yes} ${name}?`, text: action.text, yes: action.yes, warning})) await send(name, action);
}
