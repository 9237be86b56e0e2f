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

export const letterOf = ({params}) => params.get('letter') || undefined;

export const lists = ({listing}, id) => listing.messages.some(letter => letter.id === id);

/**
 * Takes the page from the earlier reading while the daemon has that, and else reads the queue. It is the page
 * that has the open letter, wherever that has moved. A new reading takes the letters that have gone out of `selection`.
 */
export async function read(route, earlier, selection, watch) {
  const {queue} = route, filter = filterOf(route);
  // Counted first, so that a letter that dies during the reading cannot go unnoticed.
  const before = await fetchOverview();
  const page = [...filter, ['cause', causeOf(route)], ['limit', PAGE_SIZE], ['offset', (pageOf(route) - 1) * PAGE_SIZE], ['around', letterOf(route)]];
  const listing = await list(queue, [...page, ['look', earlier?.listing.look]], watch), look = ['look', listing.look];
  // The token names the letters that match, so a new reading can have the old one's.
  if (listing.look === earlier?.listing.look && listing.read_at === earlier.listing.read_at) return {...earlier, route, listing};
  const summary = await summarize(queue, [...filter, look], watch);
  if (selection.size) {
    const present = new Set((await list(queue, [...page, look, ['with_ids', true]], watch)).ids);
    for (const id of selection) if (!present.has(id)) selection.delete(id);
  }
  return {route, listing, summary, whyStale: freshnessOf(queue, before, listing)};
}
