package topology

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/internal/rabbit/errtext"
)

// hints say, by reply code, what an operator can do.
type hints map[int]string

var configHints = hints{
	amqp.PreconditionFailed: "make the config match what is on the broker, or set declare: false",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists, or set declare: false",
}

var sideHints = hints{
	amqp.PreconditionFailed: "it exists with other arguments; choose another side_prefix, or empty and delete it",
	amqp.AccessRefused:      "grant the permissions that `supervisor check` lists",
}

func explain(err error, kind, name string, advice hints) error {
	if err == nil {
		return nil
	}
	hint := advice[pool.Code(err)]
	// These causes share a reply code with others.
	switch {
	case errtext.IsQueueLimit(err):
		hint = "raise the broker's limit on queues (max-queues), or list fewer retry.delays"
	case errtext.IsExchangeLimit(err):
		hint = "raise the broker's limit on exchanges"
	case errtext.IsExpiredToken(err):
		hint = "renew the token in broker.password_file"
	}
	return fmt.Errorf("%s %q: %w%s", kind, name, err, strings.TrimSuffix("; "+hint, "; "))
}
