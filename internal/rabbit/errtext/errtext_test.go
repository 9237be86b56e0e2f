package errtext

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"amqp-supervisor/test/expect"
)

// answers is what every question makes of one error, so a row also says what its text is not.
type answers struct {
	noQueue, invalidArgument, inequivalent         bool
	queueLimit, exchangeLimit, expiredToken        bool
	connectionLimit, userOrNodeLimit, vhostRefusal bool

	difference     Difference
	queueType      string
	maxMessageSize int64
	channelLimit   ChannelLimit
}

func ask(err error) answers {
	a := answers{
		noQueue: IsNoQueue(err), invalidArgument: IsInvalidArgument(err), inequivalent: IsInequivalent(err),
		queueLimit: IsQueueLimit(err), exchangeLimit: IsExchangeLimit(err), expiredToken: IsExpiredToken(err),
		connectionLimit: IsConnectionLimit(err), userOrNodeLimit: IsUserOrNodeConnectionLimit(err), vhostRefusal: IsVhostRefusal(err),
		queueType: QueueType(err),
	}
	if difference, ok := Inequivalence(err); ok {
		a.difference = difference
	}
	if size, ok := MaxMessageSize(err); ok {
		a.maxMessageSize = size
	}
	if limit, ok := ChannelLimitReached(err); ok {
		a.channelLimit = limit
	}
	return a
}

func differs(d Difference) answers { return answers{inequivalent: true, difference: d} }

// Where a text comes from. "Seen" is a running broker's answer; "read" is put together from the
// format string in RabbitMQ's source.
const (
	seen3    = "seen on 3.13.7"
	seen4    = "seen on 4.2.5"
	seenBoth = "seen on 3.13.7 and 4.2.5"
	read428  = "read in 4.2.8 and 4.3.5; 4.3.0 still has the brackets"
	read435  = "read in 4.3.5"
)

const (
	failed = "PRECONDITION_FAILED - "
	denied = "NOT_ALLOWED - "
)

var texts = []struct {
	origin, text string
	want         answers
}{
	{seenBoth, "NOT_FOUND - no queue 'q' in vhost '/'", answers{noQueue: true}},
	{seenBoth, "NOT_FOUND - no exchange 'no queue' in vhost '/'", answers{}},
	{read435, "NOT_FOUND - home node 'rabbit@a' of durable queue 'no queue' in vhost '/' is down or inaccessible", answers{}},
	{read435, "NOT_FOUND - failed to perform operation on queue 'q' in vhost '/' due to timeout", answers{}},

	{seen3, failed + "inequivalent arg 'x-queue-type' for queue 'c' in vhost '/': received the value 'quorum' of type 'longstr' but current is none",
		differs(Difference{Key: "x-queue-type", Unset: true})},
	{seen4, failed + "inequivalent arg 'x-queue-type' for queue 'c' in vhost '/': received 'quorum' but current is 'classic'",
		differs(Difference{Key: "x-queue-type", Value: "classic"})},
	{seen3, failed + "inequivalent arg 'x-queue-type' for queue 'q' in vhost '/': received none but current is the value 'quorum' of type 'longstr'",
		differs(Difference{Key: "x-queue-type", Value: "quorum", IsString: true})},
	{seenBoth, failed + "inequivalent arg 'x-queue-type' for queue 'q' in vhost '/': received 'classic' but current is 'quorum'",
		differs(Difference{Key: "x-queue-type", Value: "quorum"})},
	{seenBoth, failed + "inequivalent arg 'x-queue-type' for queue '" + strings.Repeat("n", 170) + "' in vhost '/': r...",
		differs(Difference{Key: "x-queue-type", Truncated: true})},
	{seenBoth, failed + "inequivalent arg 'x-max-length' for queue 'l' in vhost '/': received none but current is the value '5' of type 'long'",
		differs(Difference{Key: "x-max-length", Value: "5"})},
	{seenBoth, failed + "inequivalent arg 'x-max-length' for queue 'c' in vhost '/': received the value '4' of type 'long' but current is none",
		differs(Difference{Key: "x-max-length", Unset: true})},
	{seenBoth, failed + "inequivalent arg 'auto_delete' for queue 'c' in vhost '/': received 'true' but current is 'false'",
		differs(Difference{Key: "auto_delete", Value: "false"})},
	{read435, failed + "inequivalent arg 'durable' for queue 'invalid arg' in vhost '/': received 'true' but current is 'false'",
		differs(Difference{Key: "durable", Value: "false"})},

	{seenBoth, failed + "invalid arg 'x-max-age' for queue 'new' in vhost '/' of queue type rabbit_quorum_queue",
		answers{invalidArgument: true, queueType: "quorum"}},
	{seenBoth, failed + "invalid arg 'x-stream-offset' for queue 'c' in vhost '/' of queue type rabbit_classic_queue",
		answers{invalidArgument: true, queueType: "classic"}},
	{seen3, failed + "consumer prefetch count is not set for 'queue 's' in vhost '/''", answers{queueType: "stream"}},
	{seen4, failed + "consumer prefetch count is not set for stream queue 's' in vhost '/'", answers{queueType: "stream"}},

	{seenBoth, failed + "message size 2000 is larger than configured max size 1024", answers{maxMessageSize: 1024}},
	{read435, failed + "message size 600000000 is larger than max size 536870912", answers{maxMessageSize: 536870912}},

	{seenBoth, failed + "cannot declare queue 'more': queue limit in vhost '/' (1) is reached", answers{queueLimit: true}},
	{read435, failed + "cannot declare queue 'more': queue limit in cluster (9) is reached", answers{queueLimit: true}},
	{read435, failed + "cannot declare exchange 'x' in vhost '/': exchange limit of 9 is reached", answers{exchangeLimit: true}},
	{read435, "ACCESS_REFUSED - read access to queue 'q' in vhost '/' refused for user 'app', backend rabbit_auth_backend_oauth2 " +
		`returned an error: "Provided JWT token has expired at timestamp 1 (validated at 2)"`, answers{expiredToken: true}},

	// These versions give the node's name in place of the user's.
	{seenBoth, denied + "number of channels opened for user 'node0@localhost' has reached the maximum allowed user limit of (2)",
		answers{channelLimit: ChannelLimit{Max: 2}}},
	{seenBoth, denied + "number of channels opened on node 'node0@localhost' has reached the maximum allowed limit of (6)",
		answers{channelLimit: ChannelLimit{Max: 6, PerNode: true}}},
	{read428, denied + "number of channels opened for user 'app' has reached the maximum allowed user limit of 7",
		answers{channelLimit: ChannelLimit{Max: 7}}},
	{read428, denied + "number of channels opened on node 'rabbit@a' has reached the maximum allowed limit of 12",
		answers{channelLimit: ChannelLimit{Max: 12, PerNode: true}}},
	{read435, denied + "number of channels opened (8) has reached the negotiated channel_max (8)", answers{}},

	{seenBoth, denied + "vhost nowhere not found", answers{vhostRefusal: true}},
	{seenBoth, denied + "access to vhost 'other' refused for user 'app'", answers{vhostRefusal: true}},
	{read435, "INTERNAL_ERROR - access to vhost '/' refused for user 'app': vhost '/' is down", answers{vhostRefusal: true}},
	{seenBoth, denied + "access to vhost '/' refused for user 'guest': connection limit (0) is reached",
		answers{vhostRefusal: true, connectionLimit: true}},
	{seenBoth, denied + "connection refused for user 'app': user connection limit (0) is reached",
		answers{connectionLimit: true, userOrNodeLimit: true}},
	{read435, denied + "connection refused: node connection limit (5) is reached", answers{connectionLimit: true, userOrNodeLimit: true}},
}

func TestEachVersionsTextGetsItsAnswersAndNoOthers(t *testing.T) {
	for _, row := range texts {
		err := fmt.Errorf("wrapped: %w", &amqp.Error{Reason: row.text, Server: true})
		if got := ask(err); got != row.want {
			t.Errorf("%s (%s)\ngot  %+v\nwant %+v", row.text, row.origin, got, row.want)
		}
	}
}

func TestOtherErrorsGetNoAnswer(t *testing.T) {
	for _, err := range []error{nil, amqp.ErrClosed, errors.New("no queue takes it")} {
		expect.Equal(t, ask(err), answers{})
	}
}

func TestFailedDialIsReadAsPlainTextWithoutItsUser(t *testing.T) {
	text := WithoutUser(denied + "connection refused for user 'app': user connection limit (0) is reached")
	expect.Equal(t, text, denied+"connection refused for this user: user connection limit (0) is reached")
	expect.Equal(t, ask(errors.New("a: i/o timeout; b: 530 "+text)), answers{connectionLimit: true, userOrNodeLimit: true})
}

func TestARefusedTopicIsKnownByItsKey(t *testing.T) {
	err := &amqp.Error{Code: amqp.AccessRefused, Server: true,
		Reason: "ACCESS_REFUSED - write access to topic 'order.paid' in exchange 'shop' in vhost '/' refused for user 'app'"}
	expect.Equal(t, IsRefusedTopic(err, "order.paid"), true)
	expect.Equal(t, IsRefusedTopic(err, "order"), false)
	expect.Equal(t, IsRefusedTopic(nil, ""), false)
}

func TestARefusalIsKnownByItsExchange(t *testing.T) {
	const forbidden = "ACCESS_REFUSED - write access to exchange 'amq.default' in vhost '/' refused for user 'app'"
	for _, c := range []struct {
		reason, exchange string
		isAnothers       bool
	}{
		{"NOT_FOUND - no exchange 'shop' in vhost '/'", "shop", false},
		{"NOT_FOUND - no exchange 'shop' in vhost '/'", "", true},
		{"NOT_FOUND - no exchange 'a name that the broker has cut sh...", "shop", false},
		{forbidden, "", false},
		{forbidden, "shop", true},
		{"PRECONDITION_FAILED - invalid expiration 'x'", "shop", false},
	} {
		if IsAboutAnotherExchange(&amqp.Error{Reason: c.reason}, c.exchange) != c.isAnothers {
			t.Errorf("%+v", c)
		}
	}
}
