package topology

import (
	"math"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/config"
)

// PauseQueue keeps the pauses of q's virtual host. It is a quorum queue unless q says that the broker has none.
func PauseQueue(q *config.Queue) Queue {
	arguments := amqp.Table{typeArgument: config.TypeClassic}
	if q.Retry.QueueType != config.TypeClassic {
		// Each reading counts as a return.
		arguments = amqp.Table{typeArgument: config.TypeQuorum, "x-delivery-limit": int64(math.MaxInt32)}
	}
	return Queue{Name: config.PauseQueue, Arguments: arguments}
}
