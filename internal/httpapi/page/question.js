// The dialog that asks before something is done, and names it.

import {$, answerTo, setOptionalText, setText} from './dom.js';

const dialog = $('#question'), yesButton = $('#question-yes');
let currentWarning = () => '';

/** Brings the warning up to date, since the queue goes on while the question is open. */
export const refreshQuestion = () => setOptionalText($('#question-warning'), dialog.open && currentWarning());

/** `warning` is a function, and `fields` one of the dialog's fieldsets. A dangerous answer is never the one that Enter gives. */
export function ask({title, about, text, warning = () => '', fields, yes, no = 'Cancel', dangerous = false}) {
  setText($('#question-title'), title);
  setOptionalText($('#question-about'), about);
  setText($('#question-text'), text);
  setText(yesButton, yes);
  setText($('.cancel', dialog), no);
  yesButton.dataset.tone = dangerous ? 'bad' : 'note';
  for (const fieldset of dialog.querySelectorAll('fieldset')) fieldset.hidden = fieldset.disabled = fieldset !== fields;
  const answer = answerTo(dialog);
  currentWarning = warning;
  refreshQuestion();
  (dangerous ? $('.cancel', dialog) : $('fieldset:enabled [autofocus]', dialog) ?? yesButton).focus();
  return answer;
}

export const withdrawQuestion = () => dialog.close();
