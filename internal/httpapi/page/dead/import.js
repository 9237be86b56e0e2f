// Sends the messages of an exported file to the queue.

import {$} from '../dom.js';
import {plural} from '../format.js';
import {latestReport} from '../poll.js';
import {ask} from '../question.js';
import {currentRoute} from '../route.js';
import {hindranceOf} from '../states.js';
import {importLines} from './calls.js';
import {runJob, showOutcome} from './job.js';
import {brokenOutcome, sentOutcome} from './outcome.js';

const picker = $('#import-file');

async function confirmImport(queue, file) {
  const count = (await file.text()).split('\n').filter(line => line.trim()).length;
  if (!count) throw new Error('It is empty.');
  const agreed = await ask({
    title: `Send ${plural(count, 'message')} to ${queue}?`, about: file.name, warning: () => hindranceOf(latestReport(queue)), yes: 'Import',
    text: 'They go to the queue itself, and so to its handler. Dead letters that they were downloaded from stay here until they are dropped.',
  });
  if (!agreed) return;
  await runJob({
    name: 'import', doing: 'Imported', counted: 'imported', count, changes: true, broken: brokenOutcome('import'),
    async work(watch) {
      const result = await importLines(queue, file, watch);
      return sentOutcome('Imported', result.imported, result.total, result);
    },
  });
}

export function offerImport() {
  $('#import').onclick = () => picker.click();
  picker.onchange = () => {
    const [file] = picker.files;
    picker.value = ''; // or the same file could not be chosen again
    confirmImport(currentRoute().queue, file).catch(error => showOutcome({tone: 'bad', status: `Could not import ${file.name}.`, detail: error.message}));
  };
}
