// Edit and resend: export one letter, import what was made of it, and only then drop it.

import {fetchWhole, queryOf} from './actions.js';
import {drop, importLines} from './calls.js';
import {editorOf} from './editor.js';
import {runJob} from './job.js';
import {sentOutcome} from './outcome.js';

const RESENT = 'Resent the edited message';
const UNSURE = 'The edited message may or may not have reached the queue. The original was not dropped.';

async function dropOriginal(scope, sent, watch) {
  try {
    const {dropped} = await drop(scope.queue, queryOf(scope), watch);
    if (dropped) return {...sent, status: `${RESENT}, and dropped the original.`};
    return {...sent, tone: 'warn', status: `${RESENT}, but the original had already left the dead queue.`};
  } catch (error) {
    const detail = `Drop it yourself if it is still here: a replay would send it a second time. The drop ended with: ${error.message}. ${sent.detail}`;
    return {tone: 'bad', status: `${RESENT}, but could not drop the original.`, detail};
  }
}

/** Resolves to what went wrong with the sending, if anything, so that the editor can open again. */
async function resend(scope, line) {
  let problem;
  await runJob({
    name: 'resend', doing: 'Resent', counted: 'imported', count: 1, changes: true,
    async work(watch) {
      const result = await importLines(scope.queue, `${line}\n`, watch);
      watch.report(result);
      return dropOriginal(scope, sentOutcome('Resent', 1, 1, result), watch);
    },
    broken(error, _, stopped) {
      if (stopped) return {tone: 'warn', status: 'The resend was stopped.', detail: UNSURE};
      problem = error.status < 500 ? `Not resent: ${error.message}` : `${UNSURE} The resend ended with: ${error.message}`;
      return null;
    },
  });
  return problem;
}

export async function editAndResend(scope) {
  const letter = await fetchWhole(scope);
  if (!letter) return;
  const edit = editorOf(letter);
  for (let line = await edit(); line;) {
    const problem = await resend(scope, line);
    line = problem && await edit(problem);
  }
}
