package pool_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/rig"
)

// limitedScene has a user with room for the spare channel and two consumers. No channel is asked
// for before the broker has counted the others, so only the test decides what is granted.
type limitedScene struct {
	*scene
	shared     *pool.Conn
	user       string
	atNextTest chan func(login *rig.Frame)
}

var limitedUsers atomic.Int64

func newLimitedScene(t *testing.T) *limitedScene {
	t.Helper()
	user := fmt.Sprintf("three-channels-%d", limitedUsers.Add(1))
	broker.AddUser(t, "/", user, "guest", ".*", ".*", ".*")
	broker.SetUserLimit(t, user, "max-channels", 3)
	s := &limitedScene{scene: newSceneAs(t, user), user: user, atNextTest: make(chan func(*rig.Frame), 1)}
	s.shared, _ = s.conn(s.pool.Lease(s.q))
	awaitCount := broker.CountWaiter(t)
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.ChannelOpen {
			awaitCount()
		}
		if f.Method() == rig.ConnectionStartOk && bytes.Contains(f.Payload, []byte("testing the channel limit")) {
			select {
			case do := <-s.atNextTest:
				do(f)
			default:
			}
		}
		return true
	})
	return s
}

// stallCount has all of the next test for room granted, as a stalled count would, by logging it
// in as a user with no limit.
func (s *limitedScene) stallCount() {
	unlimited := strings.ToUpper(s.user)
	broker.AddUser(s, "/", unlimited, "guest", ".*", ".*", ".*")
	s.atNextTest <- func(login *rig.Frame) {
		login.Payload = bytes.ReplaceAll(login.Payload, []byte(s.user), []byte(unlimited))
	}
}

func (s *limitedScene) openConsumer() *pool.Channel {
	s.Helper()
	return rig.Must(s.shared.Channel())(s)
}

func (s *limitedScene) expectFull() {
	s.Helper()
	_, err := s.shared.Channel()
	s.expectError(err, pool.ErrNoChannel)
	rig.Check(s, s.shared.Err())
	if len(s.atNextTest) > 0 {
		s.Error("there was no test for room")
	}
}

func TestChannelThatClosesDuringATestForRoomIsNotTakenForARaisedLimit(t *testing.T) {
	s := newLimitedScene(t)
	s.pool.ProbeChannelLimit()
	leaving := s.openConsumer()
	s.openConsumer()
	s.atNextTest <- func(*rig.Frame) { leaving.Close() }
	rig.Await(t, "the closed channel's place", func() bool {
		_, err := s.shared.Channel()
		return err == nil
	})
	s.expectFull()
}

func TestStalledCountDoesNotHideALimit(t *testing.T) {
	s := newLimitedScene(t)
	s.stallCount()
	s.pool.ProbeChannelLimit()
	s.openConsumer()
	s.openConsumer()
	s.expectFull()
}

func TestStalledCountIsNotTakenForARaisedLimit(t *testing.T) {
	s := newLimitedScene(t)
	s.pool.ProbeChannelLimit()
	s.openConsumer()
	s.openConsumer()
	s.stallCount()
	s.expectFull()
}

// awaitRecheck returns once a probe has begun that starts after this call.
func (s *limitedScene) awaitRecheck() {
	s.Helper()
	begun := make(chan struct{})
	s.atNextTest <- func(*rig.Frame) { close(begun) }
	receive(s.scene, "a probe of the limit", begun)
}

// expectParallelDeclares uses one connection's spare channel while another's is in use.
func (s *limitedScene) expectParallelDeclares() {
	s.Helper()
	other, _ := s.conn(s.pool.Lease(s.q + ".other"))
	declare := func(spare *pool.Spare) error {
		_, err := spare.DeclareQueue(s.q, nil)
		return err
	}
	rig.Check(s, s.shared.WithSpare(func(*pool.Spare) error {
		return receive(s.scene, "a declare beside another", inBackground(func() error { return other.WithSpare(declare) }))
	}))
	rig.Check(s, s.shared.Err())
}

func (s *limitedScene) awaitNoLimit() {
	s.Helper()
	rig.Await(s, "the limit to be forgotten", func() bool { return s.group.Status().ChannelLimit == "" })
}

func TestDeclaresAreSerialisedOnlyUntilTheLimitIsRaised(t *testing.T) {
	s := newLimitedScene(t)
	s.group.SetFirstLimitRecheck(100 * time.Millisecond)
	s.pool.ProbeChannelLimit()
	s.awaitRecheck()
	s.awaitRecheck()
	if named := s.group.Status().ChannelLimit; !strings.Contains(named, "limit of 3 channels") {
		t.Fatalf("while the limit stands, the status says %q", named)
	}
	broker.SetUserLimit(t, s.user, "max-channels", 100)
	s.awaitNoLimit()
	s.expectParallelDeclares()
}

func TestLimitIsForgottenAtOnceWhenAConsumerGetsPastIt(t *testing.T) {
	s := newLimitedScene(t)
	s.group.SetFirstLimitRecheck(time.Hour)
	s.pool.ProbeChannelLimit()
	s.openConsumer()
	s.openConsumer()
	broker.SetUserLimit(t, s.user, "max-channels", 100)
	s.openConsumer()
	s.awaitNoLimit()
	s.expectParallelDeclares()
}

func TestLimitThatTheQueuesWouldMeetAgainIsNotForgotten(t *testing.T) {
	s := newLimitedScene(t)
	for range 10 {
		s.pool.Lease(s.q) // none has its channel yet, as after a lost connection
	}
	s.group.SetFirstLimitRecheck(100 * time.Millisecond)
	s.pool.ProbeChannelLimit()
	broker.SetUserLimit(t, s.user, "max-channels", 12)
	for range 3 { // it takes two grants to forget a limit, and no probe would follow those
		s.awaitRecheck()
	}
	if s.group.Status().ChannelLimit == "" {
		t.Error("the limit is forgotten")
	}
}
