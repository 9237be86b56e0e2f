// One reading of a dead queue under one filter, and the page of it that is shown.

import {fetchOverview} from '../api.js';
import {list, summarize} from './calls.js';
import {filterOf} from './filters.js';
import {freshnessOf} from './freshness.js';

export const PAGE_SIZE = 50;

export const pageOf = ({params}) => Math.max(1, Number.parseInt(params.get('page')) || 1);

export const causeOf = ({params}) => params.get('cause') || undefined;

/** Routes with the same key can be served from one reading. */
export const readingKey = route => JSON.stringify([route.queue, filterOf(route)]);

/** Routes with the same key show the same letters. */
export const pageKey = route => JSON.stringify([readingKey(route), causeOf(route), pageOf(route)]);

/** Takes the route's page from the earlier reading while the daemon has that, and else reads the queue. */
export async function read(route, earlier, watch) {
  const {queue} = route, filter = filterOf(route);
  // Counted first, so that a letter that dies during the reading cannot go unnoticed.
  const before = (await fetchOverview()).queues.find(({name}) => name === queue);
  const page = [['cause', causeOf(route)], ['limit', PAGE_SIZE], ['offset', (pageOf(route) - 1) * PAGE_SIZE]];
  const listing = await list(queue, [...filter, ...page, ['look', earlier?.listing.look]], watch);
  // The token names the letters that match, so a new reading can have the old one's.
  if (listing.look === earlier?.listing.look && listing.read_at === earlier.listing.read_at) return {...earlier, route, listing};
  const summary = await summarize(queue, [...filter, ['look', listing.look]], watch);
  return {route, listing, summary, whyStale: freshnessOf(before, listing.total)};
}
