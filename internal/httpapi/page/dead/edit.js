// Edit and resend: export one letter, import what was made of it, and only then drop it.

import {ask} from '../question.js';
import {fetchWhole, queryOf} from './actions.js';
import {drop, importLines, summarize} from './calls.js';
import {edit} from './editor.js';
import {runJob} from './job.js';
import {sentOutcome} from './outcome.js';

const RESENT = 'Resent the edited message';
const UNSURE = 'The edited message may or may not have reached the queue. The original was not dropped.';

const askToSendAnyway = ({about}) => ask({
  title: 'The original has left the dead queue', about, yes: 'Resend anyway', no: 'Back to the edit', dangerous: true,
  text: 'Someone has replayed or dropped it since you opened it. If it was replayed, the handler would get both.',
});

async function dropOriginal(scope, sent, watch) {
  try {
    const {dropped} = await drop(scope.queue, queryOf(scope), watch);
    if (dropped) return {...sent, status: `${RESENT}, and dropped the original.`};
    return {...sent, tone: sent.tone === 'bad' ? 'bad' : 'warn', status: `${RESENT}, but the original had already left the dead queue.`};
  } catch (error) {
    const detail = `Drop it yourself if it is still here: a replay would send it a second time. The drop ended with: ${error.message}. ${sent.detail}`;
    return {tone: 'bad', status: `${RESENT}, but could not drop the original.`, detail};
  }
}

/** Resolves to why the message is not known to be sent, if it is not, so that the editor can open again. */
async function resend(scope, line) {
  let problem, isSending = false;
  await runJob({
    name: 'resend', doing: 'Resent', counted: 'imported', count: 1, changes: true,
    async work(watch) {
      const {matched} = await summarize(scope.queue, scope.query, watch);
      if (!matched && !await askToSendAnyway(scope)) throw new Error('the original has left the dead queue');
      isSending = true;
      const result = await importLines(scope.queue, `${line}\n`, watch);
      watch.report(result);
      return dropOriginal(scope, sentOutcome('Resent', 1, 1, result), watch);
    },
    broken(error, _, stopped) {
      const cause = stopped ? 'it was stopped' : error.message;
      problem = !isSending || error.status < 500 ? `Not resent: ${cause}` : `${UNSURE} The resend ended early: ${cause}`;
      return null;
    },
  });
  return problem;
}

export async function editAndResend(scope) {
  const letter = await fetchWhole(scope);
  if (letter) await edit(letter, line => resend(scope, line));
}
