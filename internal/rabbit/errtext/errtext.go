// Package errtext reads the text of RabbitMQ's errors. A reply code covers many causes, and the
// broker tells them apart only in English, which changes between versions. No other package
// matches on that text, so a new wording needs one change here and one row in the test.
//
// Every function accepts nil and wrapped errors.
package errtext

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Most patterns are tied to one end of the text, since the names in between may hold any words.
var (
	noQueue         = regexp.MustCompile(`^(?:NOT_FOUND - )?no queue\b`)
	invalidArgument = regexp.MustCompile(`^PRECONDITION_FAILED - invalid arg `)
	inequivalent    = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'`)
	currentValue    = regexp.MustCompile(`(?s)^.* but current is (?:(none)|(?:the value )?'(.*?)'(?: of type '(\w+)')?)$`)
	wrongQueueType  = regexp.MustCompile(`of queue type rabbit_(classic|quorum)_queue$`)
	streamPrefetch  = regexp.MustCompile(`^PRECONDITION_FAILED - consumer prefetch count is not set`)
	messageSize     = regexp.MustCompile(`^PRECONDITION_FAILED - message size \d+ is larger than (?:configured )?max size (\d+)`)
	queueLimit      = regexp.MustCompile(`: queue limit in (?:vhost|cluster)`)
	exchangeLimit   = regexp.MustCompile(`: exchange limit of `)
	expiredToken    = regexp.MustCompile(`token has expired`)
	channelLimit    = regexp.MustCompile(`^NOT_ALLOWED - number of channels opened (for user|on node) .* limit of \(?(\d+)`)
	vhostRefusal    = regexp.MustCompile(`\b(?:NOT_ALLOWED|INTERNAL_ERROR) - .*vhost`)
	connectionLimit = regexp.MustCompile(`connection limit`)
	userOrNodeLimit = regexp.MustCompile(`: (?:user|node) connection limit`)
	exchangeName    = regexp.MustCompile(`(?s)\bexchange '(.*)' in vhost '`)
	userName        = regexp.MustCompile(`user '[^']*'`)
)

// reason is the text of the AMQP exception in err, or empty if there is none.
func reason(err error) string {
	if exception, ok := errors.AsType[*amqp.Error](err); ok {
		return exception.Reason
	}
	return ""
}

// IsNoQueue reports whether a queue does not exist. One whose node is down gets the same code, 404.
func IsNoQueue(err error) bool { return noQueue.MatchString(reason(err)) }

// IsInvalidArgument reports whether a declare or a consume has an argument that the queue cannot take.
func IsInvalidArgument(err error) bool { return invalidArgument.MatchString(reason(err)) }

// IsInequivalent reports whether a declare differs from the queue or exchange that exists.
func IsInequivalent(err error) bool { return inequivalent.MatchString(reason(err)) }

// Difference is the first thing in which a declare differs from what exists.
type Difference struct {
	Key string // an argument's name, "durable" or "auto_delete"

	// Truncated says that the broker cut its text at 255 bytes, so the fields below are unknown.
	Truncated bool
	Unset     bool   // what exists has no such argument
	Value     string // its value there, as the broker prints it
	IsString  bool   // the broker says that Value is a string; it does not always give the type
}

// Inequivalence returns the difference that a refused declare names.
func Inequivalence(err error) (Difference, bool) {
	key := inequivalent.FindStringSubmatch(reason(err))
	if key == nil {
		return Difference{}, false
	}
	current := currentValue.FindStringSubmatch(reason(err))
	if current == nil {
		return Difference{Key: key[1], Truncated: true}, true
	}
	return Difference{Key: key[1], Unset: current[1] != "", Value: current[2], IsString: current[3] == "longstr"}, true
}

// QueueType returns "classic", "quorum" or "stream" where a refusal gives the type away, and else "".
func QueueType(err error) string {
	if streamPrefetch.MatchString(reason(err)) {
		return "stream"
	}
	if match := wrongQueueType.FindStringSubmatch(reason(err)); match != nil {
		return match[1]
	}
	return ""
}

// MaxMessageSize returns the broker's max_message_size in bytes, if a message has exceeded it.
func MaxMessageSize(err error) (int64, bool) {
	match := messageSize.FindStringSubmatch(reason(err))
	if match == nil {
		return 0, false
	}
	size, err := strconv.ParseInt(match[1], 10, 64)
	return size, err == nil
}

// IsQueueLimit reports whether the virtual host or the cluster may have no more queues.
func IsQueueLimit(err error) bool { return queueLimit.MatchString(reason(err)) }

// IsExchangeLimit reports whether the cluster may have no more exchanges.
func IsExchangeLimit(err error) bool { return exchangeLimit.MatchString(reason(err)) }

// IsExpiredToken reports whether the OAuth 2 token that the connection logged in with has expired.
func IsExpiredToken(err error) bool { return expiredToken.MatchString(reason(err)) }

// ChannelLimit is a limit on open channels, across connections.
type ChannelLimit struct {
	Max     int
	PerNode bool // channel_max_per_node; otherwise it is the user's max-channels
}

// ChannelLimitReached returns the limit over which the broker has closed a connection.
func ChannelLimitReached(err error) (ChannelLimit, bool) {
	match := channelLimit.FindStringSubmatch(reason(err))
	if match == nil {
		return ChannelLimit{}, false
	}
	limit, err := strconv.Atoi(match[2])
	return ChannelLimit{Max: limit, PerNode: match[1] == "on node"}, err == nil
}

// The next three questions are about a failed dial. They read the whole of its error, which joins
// the answers of several nodes as plain text.

// IsConnectionLimit reports whether a virtual host, a user or a node may have no more connections.
func IsConnectionLimit(err error) bool {
	return err != nil && connectionLimit.MatchString(err.Error())
}

// IsUserOrNodeConnectionLimit reports a limit that connections to other virtual hosts count toward.
func IsUserOrNodeConnectionLimit(err error) bool {
	return err != nil && userOrNodeLimit.MatchString(err.Error())
}

// IsVhostRefusal reports whether a virtual host is missing, forbidden, down or at its own limit.
func IsVhostRefusal(err error) bool {
	return err != nil && vhostRefusal.MatchString(err.Error())
}

// WithoutUser takes the user's name, which is part of the credentials, out of a broker's text.
func WithoutUser(text string) string {
	return userName.ReplaceAllString(text, "this user")
}

// IsRefusedTopic reports whether the user's topic permissions forbid publishing with a routing key.
func IsRefusedTopic(err error, key string) bool {
	return strings.Contains(reason(err), "access to topic '"+key+"' in exchange '")
}

// IsAboutAnotherExchange reports whether a refusal names an exchange, and not this one. The default exchange has the empty name.
func IsAboutAnotherExchange(err error, exchange string) bool {
	named := exchangeName.FindStringSubmatch(reason(err))
	return named != nil && named[1] != cmp.Or(exchange, "amq.default")
}
