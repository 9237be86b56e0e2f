package adopt

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"amqp-supervisor/internal/config"
	"amqp-supervisor/internal/rabbit/definitions"
)

// exclusions is the table in docs/reference/import.md. The first that gives a reason leaves a queue out.
var exclusions = []func(*queue) (reason string){
	when("its name or virtual host is empty, too long or has a control character, which a config cannot hold",
		func(q *queue) bool { return !fitsConfig(q.Name) || q.vhost.VHost != "" && !fitsConfig(q.vhost.VHost) }),
	when("neither a classic queue, a quorum queue nor a stream",
		func(q *queue) bool {
			return q.Type != definitions.Classic && q.Type != definitions.Quorum && q.Type != definitions.Stream
		}),
	when("it belongs to the broker, a plugin or one client's session",
		func(q *queue) bool {
			isReserved := slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(q.Name, prefix) })
			return isReserved || q.Arguments["x-internal-purpose"] != nil
		}),
	when("the queue in which supervisors keep their pauses", func(q *queue) bool { return q.Name == config.PauseQueue }),
	when("a supervisor's wait queue", (*queue).isOurWaitQueue),
	when("a supervisor's dead queue", (*queue).isOurDeadQueue),
	when("a supervisor's queue for total_rate_limit", (*queue).isOurRoster),
	when("a queue that a supervisor keeps for a stream's group", (*queue).isOurGroupQueue),
	when("a queue in which a supervisor keeps delayed messages; a consumer would take them early", (*queue).isOurDueQueue),
	when("a delay queue, whose messages wait to be dead-lettered; a consumer would take them early",
		func(q *queue) bool { return q.isDelay }),
	func(q *queue) string {
		if q.deadLettersOf == nil {
			return ""
		}
		return fmt.Sprintf("a dead-letter queue, which gets the dead letters of %q", q.deadLettersOf.Name)
	},
	when("a dead-letter queue, by its name", (*queue).isNamedDead),
	when("an error queue, by its name; a handler would remove the failed messages that it keeps", (*queue).isNamedError),
	when("an auto-delete queue, which would be deleted when the supervisor stops",
		func(q *queue) bool { return q.AutoDelete }),
	when("a temporary queue (x-expires), which the supervisor would keep from expiring",
		func(q *queue) bool { return q.Arguments["x-expires"] != nil }),
}

var reservedPrefixes = []string{"amq.", "mqtt-subscription-", "stomp-subscription-", "federation: ", "aliveness-test"}

func when(reason string, applies func(*queue) bool) func(*queue) string {
	return func(q *queue) string {
		if applies(q) {
			return reason
		}
		return ""
	}
}

func fitsConfig(name string) bool {
	return name != "" && len(name) <= config.MaxNameLength && !strings.ContainsFunc(name, unicode.IsControl)
}

// whyLeftOut is empty for a queue that is adopted.
func (q *queue) whyLeftOut() string {
	for _, exclusion := range exclusions {
		if reason := exclusion(q); reason != "" {
			return reason
		}
	}
	return ""
}
