// The page's address: #/?… is the list of queues, and #/queues/NAME/dead?… a queue's dead letters.

const ROUTE = /^#\/(?:queues\/([^/?]+)\/dead)?(?:\?(.*))?$/;

/** `queue` is null for the list of queues, which is also where a garbled address leads. */
function routeAt(hash) {
  const [, name, query] = hash.match(ROUTE) ?? [], params = new URLSearchParams(query);
  try {
    return {queue: name ? decodeURIComponent(name) : null, params};
  } catch {
    return {queue: null, params};
  }
}

export const currentRoute = () => routeAt(location.hash);

/** The address of a route with some parameters changed. An empty value removes one. */
export function addressOf({queue, params}, changes = {}) {
  const query = new URLSearchParams(params);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `#/${queue ? `queues/${encodeURIComponent(queue)}/dead` : ''}${query.size ? `?${query}` : ''}`;
}

export function go(route, changes) {
  location.hash = addressOf(route, changes);
}
