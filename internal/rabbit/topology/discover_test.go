package topology

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/expect"
)

// The wording is that of RabbitMQ 3.13 and 4.2.
func TestARefusalCorrectsTheGuess(t *testing.T) {
	for _, c := range []struct {
		key, difference string
		want            amqp.Table // nil if the refusal tells nothing
	}{
		{"x-queue-type", "'classic' but current is 'quorum'", amqp.Table{"x-queue-type": "quorum"}},
		{"x-queue-type", "the value 'quorum' of type 'longstr' but current is none", amqp.Table{"x-queue-type": "classic"}},
		{"x-max-length", "none but current is the value '5' of type 'signedint'", amqp.Table{"x-max-length": int64(5)}},
		{"x-max-length", "'4' but current is '5'", amqp.Table{"x-max-length": int64(5)}},
		{"x-max-length", "the value '4' of type 'long' but current is none", amqp.Table{}},
		{"x-dead-letter-exchange", "none but current is the value '' of type 'longstr'", amqp.Table{"x-dead-letter-exchange": ""}},
		{"x-dead-letter-routing-key", "'a' but current is '17'", amqp.Table{"x-dead-letter-routing-key": "17"}},
		{"x-dead-letter-routing-key", "none but current is the value 'it's' of type 'longstr'", amqp.Table{"x-dead-letter-routing-key": "it's"}},
		{"x-single-active-consumer", "none but current is the value 'true' of type 'bool'", amqp.Table{"x-single-active-consumer": true}},
		{"x-dead-letter-exchange", "none but current is the value 'a long na...", nil},
	} {
		guess := pool.Shape{Arguments: amqp.Table{c.key: "guessed"}}
		corrected := correctGuess(&guess, &amqp.Error{Reason: "PRECONDITION_FAILED - inequivalent arg '" + c.key + "' for queue 'q' in vhost '/': received " + c.difference})
		if expect.Equal(t, corrected, c.want != nil); corrected {
			expect.Equal(t, guess.Arguments, c.want)
		}
	}
}
