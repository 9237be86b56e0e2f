// The headline and the banners.

import {$, setAttribute, setText} from './dom.js';
import {age, clock, dotted, number, plural, sum} from './format.js';
import {isPaused} from './pause.js';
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

/** Words such as "1 of 3 queues and 1 of 2 publish targets need attention", or nothing if none passes the test. */
function share({queues, publish}, test, forOne, forMany = forOne) {
  const lists = [[queues, 'queue'], [publish, 'publish target']].filter(([members]) => members.some(test));
  const parts = lists.map(([members, noun]) => `${number(members.filter(test).length)} of ${plural(members.length, noun)}`);
  return parts.length > 0 && `${parts.join(' and ')} ${[...queues, ...publish].filter(test).length === 1 ? forOne : forMany}`;
}

/** The first that applies. */
function verdict(overview) {
  const {status, ready, broker, config, queues, publish} = overview;
  return [
    ['bad', broker.down_since && 'No connection to the broker'],
    [status === 'failed' ? 'bad' : 'warn', share(overview, isProblem, 'needs attention', 'need attention')],
    ['warn', share(overview, queue => queue.stream?.missed_lately, 'has missed messages', 'have missed messages')],
    ['warn', config.error && 'The config file is invalid'],
    ['warn', share(overview, isAtRisk, 'can lose messages')],
    ['warn', !ready && 'The supervisor is starting or stopping'],
    ['note', share(overview, isPaused, 'is paused', 'are paused')],
    ['note', share(overview, queue => queue.paused_keys, 'has paused keys', 'have paused keys')],
    ['note', config.needs_restart?.length && 'The config needs a restart'],
    ['good', `Every ${[queues.length && 'queue', publish.length && 'publish target'].filter(Boolean).join(' and ')} is healthy`],
  ].find(([, words]) => words);
}

function tally({queues, publish}) {
  const states = Map.groupBy(problemsFirst(queues), queue => queue.state);
  const dead = sum([...queues, ...publish.map(target => target.delayed)].map(queue => queue.dead));
  const delayed = sum(publish.map(target => target.delayed.waiting));
  const parts = Array.from(states, ([state, members]) => `${members.length} ${state}`);
  return dotted(...parts, publish.length && plural(publish.length, 'publish target'), delayed && plural(delayed, 'delayed message'), dead && plural(dead, 'dead letter'));
}

export function showSummary(overview) {
  const {admin, broker, config, now, version} = overview, warnings = config.warnings ?? [];
  document.body.classList.remove('stale');
  document.body.classList.toggle('admin', admin);
  showHeadline(...verdict(overview));
  setText($('#tally'), tally(overview));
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
