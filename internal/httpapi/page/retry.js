// The messages that wait for a retry, and their release.

import {follow, whyFailed} from './api.js';
import {$, setText, visible} from './dom.js';
import {dotted, number, plural} from './format.js';
import {latestReport, refresh} from './poll.js';
import {ask} from './question.js';
import {hindranceOf} from './states.js';
import {notice} from './toast.js';

const rateField = $('#retry-rate');

function waitingWords({waiting, waiting_by_delay, unacked, totals}) {
  // Retries in place are not counted.
  if (waiting === null) return unacked && totals.retry ? 'Retries may wait in this process' : '';
  const parts = waiting_by_delay.filter(({messages}) => messages).map(({delay, messages}) => `${number(messages)} on a ${delay} delay`);
  return parts.length ? `Waiting: ${dotted(...parts)}` : '';
}

function resultWords(name, {released, kept, in_place}) {
  const sentences = [`Released ${plural(released, 'message')} of ${name}${kept ? `, and kept ${number(kept)} that wait for later` : ''}.`];
  if (in_place) sentences.push(`${number(in_place)} waited in this process; other replicas keep their own.`);
  return sentences.join(' ');
}

async function release(name, rate) {
  const controller = new AbortController(), result = notice(`Releasing the retries of ${name}…`, {stop: () => controller.abort()});
  let released = 0;
  function report(progress) {
    released = progress.released;
    result.say(progress.waiting ? `The retry of ${name} waits for ${progress.waiting}…` : `Released ${number(released)} of ${name} so far…`);
  }
  try {
    const options = {purpose: `release the retries of ${name}`, query: [['rate', rate]], signal: controller.signal};
    result.end(resultWords(name, await follow('POST', name, 'retry', options, report)));
  } catch (error) {
    const extent = error.problem ? number(error.problem.released ?? 0) : `${number(released)} or more`;
    const cause = controller.signal.aborted ? 'it was stopped' : whyFailed(error);
    result.end(`The retry of ${name} ended after ${extent}: ${cause}. The rest come at their time.`);
  }
  refresh();
}

async function confirmRetry(name, about) {
  rateField.value = '';
  const agreed = await ask({
    title: `Retry the failed messages of ${name} now?`, about, yes: 'Retry now', fields: $('#retry-options'),
    text: 'They keep their attempts, so one that fails again waits longer or becomes a dead letter. Those that wait for “later” stay.',
    warning: () => hindranceOf(latestReport(name)),
  });
  if (agreed) await release(name, rateField.valueAsNumber || undefined);
}

/** Returns a function that shows them in a queue's row. */
export function retriesOf(row, name) {
  const line = $('.retries', row), button = $('button', line);
  button.ariaLabel = `Retry now: ${visible(name)}`;
  button.onclick = () => confirmRetry(name, $('span', line).textContent);
  return (queue, {admin}) => {
    const words = waitingWords(queue);
    // The keyboard keeps its place in the row.
    if (!words && document.activeElement === button) $('.toggle', row).focus();
    line.hidden = !words;
    button.hidden = !admin;
    setText($('span', line), words);
  };
}
