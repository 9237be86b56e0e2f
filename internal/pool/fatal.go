package pool

import amqp "github.com/rabbitmq/amqp091-go"

// IsFatal reports whether the broker has closed the connection over something that happened on it.
func IsFatal(err error) bool {
	return Code(err) != 0 && Code(err) != amqp.ConnectionForced && !IsRefusal(err) && !channelLimitText.MatchString(err.Error())
}
