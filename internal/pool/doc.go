// Package pool owns the connections to the broker.
//
// A [Group] has a [Pool] for each virtual host. A queue takes a [Lease] on one of its pool's
// connections, opens a [Channel] there, and reads from a [Consumer]. Declares, which the broker may
// refuse by closing the channel, go on the connection's [Spare] channel. Retries and dead letters
// go through the [Publisher], which has a connection of its own. So has each publish target, as an [Outlet].
//
// On top of the client library, the package adds:
//
//   - Redialling, with failover between URLs (slot.go, dial.go). The library's own recovery stays
//     off: it gives up after five tries, and lets an old delivery tag ack a different message.
//   - A deadline on every call, read and write (deadline.go, socket.go).
//   - A check that all of a pool's connections lead to one cluster, so that no message is acked on
//     one cluster against a copy on another (join.go, marker.go).
//   - Making do under the broker's limits on connections and channels (connection_limit.go,
//     channel_limit.go).
package pool
