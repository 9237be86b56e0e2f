// The page's address: #/?… is the list of queues, #/queues/NAME/dead?… a queue's dead letters, and #/queues/NAME/keys its keys.

const ROUTE = /^#\/(?:queues\/([^/?]+)\/(dead|keys))?(?:\?(.*))?$/;

/** `queue` is null for the list of queues, which is also where a garbled address leads. */
function routeAt(hash) {
  const [, name, view, query] = hash.match(ROUTE) ?? [], params = new URLSearchParams(query);
  const list = {view: 'queues', queue: null, params};
  try {
    return name ? {view, queue: decodeURIComponent(name), params} : list;
  } catch {
    return list;
  }
}

export const currentRoute = () => routeAt(location.hash);

/** The address of a route with some parameters changed. An empty value removes one. */
export function addressOf({queue, view = 'dead', params}, changes = {}) {
  const query = new URLSearchParams(params);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `#/${queue ? `queues/${encodeURIComponent(queue)}/${view}` : ''}${query.size ? `?${query}` : ''}`;
}

export function go(route, changes) {
  location.hash = addressOf(route, changes);
}
