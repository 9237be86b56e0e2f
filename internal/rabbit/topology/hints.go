package topology

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
)

// hints say, by reply code, what an operator can do.
type hints map[int]string

var ownHints = hints{
	amqp.PreconditionFailed: "make the config match what is on the broker, or set declare: false",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists, or set declare: false",
}

var sideHints = hints{
	amqp.PreconditionFailed: "it exists with other arguments; choose another side_prefix, or empty and delete it",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists",
}

// causes share a reply code with others, and are told by the broker's words.
var causes = []struct{ words, hint string }{
	{queueLimitWords, "raise the broker's limit on queues (max-queues), or list fewer retry.delays"},
	{"exchange limit", "raise the broker's limit on exchanges"},
	{"token has expired", "renew the token in broker.password_file"},
}

const queueLimitWords = "queue limit in "

func isQueueLimit(err error) bool { return strings.Contains(reasonOf(err), queueLimitWords) }

func explain(err error, kind, name string, advice hints) error {
	if err == nil {
		return nil
	}
	hint := advice[pool.Code(err)]
	for _, cause := range causes {
		if strings.Contains(reasonOf(err), cause.words) {
			hint = cause.hint
		}
	}
	return fmt.Errorf("%s %q: %w%s", kind, name, err, strings.TrimSuffix("; "+hint, "; "))
}
