package pool_test

import (
	"sync"
	"testing"

	"amqp-supervisor/internal/pool"
	"amqp-supervisor/test/rig"
)

func TestChannelThatClosesDuringATestForRoomIsNotTakenForARaisedLimit(t *testing.T) {
	const user = "three-channels" // the spare one and two consumers
	broker.AddUser(t, "/", user, "guest", ".*", ".*", ".*")
	broker.SetUserLimit(t, user, "max-channels", 3)
	s := newSceneAs(t, user)
	conn, _ := s.conn(s.pool.Lease(s.q))
	s.pool.SoundChannelLimit()
	leaving := rig.Must(conn.Channel())(t)
	rig.Must(conn.Channel())(t)

	var once sync.Once
	s.proxy.Filter(func(f *rig.Frame) bool {
		if f.Method() == rig.ConnectionStartOk {
			once.Do(leaving.Close)
		}
		return true
	})
	rig.Await(t, "the closed channel's place", func() bool {
		_, err := conn.Channel()
		return err == nil
	})

	// A busy broker may count late, and grant one too many. A mistake of ours would cost the connection.
	if _, err := conn.Channel(); err != nil {
		s.expectError(err, pool.ErrNoChannel)
	}
	rig.Check(t, conn.Err())
}
