// The headline and the banners.

import {$, setAttribute, setText} from './dom.js';
import {age, clock, plural} from './format.js';
import {isAtRisk} from './risks.js';
import {isProblem, problemsFirst} from './states.js';

function showHeadline(tone, text) {
  setAttribute($('#headline'), 'data-tone', tone);
  setText($('#headline'), text);
  document.title = `${text} · Supervisor`;
}

function showBanner(selector, text) {
  $(selector).hidden = !text;
  setText($(`${selector} .text`), text || '');
}

function verdict({status, ready, broker, config, queues}) {
  const problems = queues.filter(isProblem).length, paused = queues.filter(queue => queue.state === 'paused').length;
  const atRisk = queues.filter(isAtRisk).length;
  const all = plural(queues.length, 'queue');
  if (broker.down_since) return ['bad', 'No connection to the broker'];
  if (problems) return [status === 'failed' ? 'bad' : 'warn', `${problems} of ${all} ${problems === 1 ? 'needs' : 'need'} attention`];
  if (config.error) return ['warn', 'The config file is invalid'];
  if (atRisk) return ['warn', `${atRisk} of ${all} can lose messages`];
  if (!ready) return ['warn', 'The supervisor is starting or stopping'];
  if (paused) return ['note', `${paused} of ${all} ${paused === 1 ? 'is' : 'are'} paused`];
  if (config.needs_restart?.length) return ['note', 'The config needs a restart'];
  return ['good', 'Every queue is healthy'];
}

function tally(queues) {
  const states = Map.groupBy(problemsFirst(queues), queue => queue.state);
  const dead = queues.reduce((sum, queue) => sum + queue.dead, 0);
  const parts = Array.from(states, ([state, members]) => `${members.length} ${state}`);
  return parts.concat(dead ? plural(dead, 'dead letter') : []).join(' · ');
}

export function showSummary(overview) {
  const {admin, broker, config, now, queues, version} = overview, warnings = config.warnings ?? [];
  document.body.classList.remove('stale');
  document.body.classList.toggle('admin', admin);
  showHeadline(...verdict(overview));
  setText($('#tally'), tally(queues));
  setText($('#process'), [
    version, plural(broker.connections, 'broker connection'), plural(broker.reconnects, 'reconnect'), `config loaded ${clock(config.loaded_at)}`,
  ].join(' · '));
  showBanner('#unreachable', '');
  showBanner('#outage', broker.down_since && `For ${age(broker.down_since, now)}, since ${clock(broker.down_since)}: ${broker.reason}`);
  showBanner('#bad-reload', config.error);
  showBanner('#needs-restart', config.needs_restart?.join(', '));
  showBanner('#limits', broker.limits?.join('\n'));
  showBanner('#unchecked', broker.policies.error);
  $('#policies-off').hidden = broker.policies.configured;
  showBanner('#warnings', warnings.join('\n'));
  setText($('#warnings summary'), plural(warnings.length, 'config warning'));
  $('#admin-off').hidden = admin;
}

export function showUnreachable(error, lastOverview) {
  document.body.classList.add('stale');
  showHeadline('bad', 'The supervisor does not answer');
  const last = lastOverview ? `The last answer came at ${clock(lastOverview.now)}.` : 'There has been no answer yet.';
  showBanner('#unreachable', `${last} The latest try ${error.name === 'TimeoutError' ? 'timed out' : `ended with: ${error.message}`}.`);
}
