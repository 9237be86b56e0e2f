package acker

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"amqp-supervisor/test/acks"
	"amqp-supervisor/test/expect"
)

func TestAckerSendsExactlyWhatIsFinishedAndSoon(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			random, ch := rand.New(rand.NewPCG(seed, 0)), acks.NewRecorder(t)
			var finished sync.Map
			ch.OnWire = func(tag uint64, how acks.Settlement) {
				if want, _ := finished.Load(tag); want != how {
					t.Errorf("seed %d: tag %d is settled as %s, but it is %v", seed, tag, how, want)
				}
			}
			a := New(ch, 1+random.IntN(20))
			var open []uint64
			var last uint64
			for range 300 {
				switch draw := random.IntN(20); {
				case draw < 10:
					last++
					a.Expect(last)
					open = append(open, last)
				case draw < 19 && len(open) > 0:
					i, how := random.IntN(len(open)), acked+settlement(random.IntN(8)/7)
					finished.Store(open[i], map[settlement]acks.Settlement{acked: acks.Acked, rejected: acks.Rejected}[how])
					a.finish(open[i], how)
					open = append(open[:i], open[i+1:]...)
				default:
					time.Sleep((mostPasses + 2) * ackLinger)
					synctest.Wait()
					if settled, _ := ch.Counts(); settled != int(last)-len(open) {
						t.Errorf("seed %d: %d settlements are held up", seed, int(last)-len(open)-settled)
					}
				}
			}
			a.Close()
			if settled, _ := ch.Counts(); settled != int(last)-len(open) {
				t.Errorf("seed %d: close left %d settlements unsent", seed, int(last)-len(open)-settled)
			}
		})
	}
}

func TestAckerSendsALoneAckAtOnceAndARunAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ch := acks.NewRecorder(t)
		a := New(ch, 50)
		defer a.Close()
		var tag uint64
		for round, size := range []uint64{1, 40} {
			time.Sleep(ackLinger)
			for i := range size {
				a.Expect(tag + i + 1)
			}
			for range size {
				tag++
				a.finish(tag, acked)
				synctest.Wait()
			}
			if settled, frames := ch.Counts(); settled != int(tag) || frames != round+1 {
				t.Errorf("%d of %d are settled in %d frames", settled, tag, frames)
			}
		}
	})
}

func TestAcksOfABusyQueueGoTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ch := acks.NewRecorder(t)
		a := New(ch, 50)
		defer a.Close()
		for tag := uint64(1); tag <= 21; tag++ {
			a.Expect(tag)
			a.finish(tag, acked)
			synctest.Wait()
		}
		time.Sleep(ackLinger)
		synctest.Wait()
		if settled, frames := ch.Counts(); settled != 21 || frames != 2 {
			t.Errorf("%d are settled in %d frames", settled, frames)
		}
	})
}

func TestAnAckThatWaitsStillCountsAsUnacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(acks.NewRecorder(t), 50)
		defer a.Close()
		a.Expect(1)
		a.Expect(2)
		a.Ack(2)
		synctest.Wait()
		expect.Equal(t, a.Unacked(), 2)
		time.Sleep((mostPasses + 2) * ackLinger)
		expect.Equal(t, a.Unacked(), 1)
	})
}
