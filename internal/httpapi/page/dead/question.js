// The dialog that asks before something is done.

import {$, answerTo, setOptionalText, setText} from '../dom.js';
import {plural} from '../format.js';

const dialog = $('#question'), yesButton = $('#question-yes'), options = $('#replay-options');
const limit = $('#replay-limit'), rate = $('#replay-rate');

/** A dangerous answer is never the one that Enter gives. */
export function ask({title, about, text, warning, yes, no = 'Cancel', dangerous = false, withOptions = false}) {
  setText($('#question-title'), title);
  setOptionalText($('#question-about'), about);
  setText($('#question-text'), text);
  setOptionalText($('#question-warning'), warning);
  setText(yesButton, yes);
  setText($('.cancel', dialog), no);
  yesButton.dataset.tone = dangerous ? 'bad' : 'note';
  options.hidden = options.disabled = !withOptions;
  const answer = answerTo(dialog);
  (dangerous ? $('.cancel', dialog) : yesButton).focus();
  return answer;
}

// The second half of the double click that opened the dialog is no answer.
yesButton.onclick = event => event.detail < 2;

export const withdrawQuestion = () => dialog.close();

/** Resolves to how many letters and at what rate, or to nothing. */
export async function askToReplay({count, about}, warning) {
  Object.assign(limit, {max: count, value: count});
  rate.value = '';
  const agreed = await ask({
    title: `Replay ${plural(count, 'dead letter')}?`, about, warning, yes: 'Replay', withOptions: count > 1,
    text: 'Each goes back to the queue with its attempts reset, and returns here if it fails again.',
  });
  return agreed && {count: limit.valueAsNumber, rate: rate.valueAsNumber || undefined};
}
