package deadletter

import (
	"slices"
	"strings"

	"amqp-supervisor/internal/rabbit/stored"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A lap that rotates the queue can leave a letter behind newer ones. A sorter must learn that before
// it passes the place where the letter belongs, so there are two signs:
//
//   - Once a lap has held a letter back, the name on its further copies starts with disorderMark.
//   - A lap that is cut short leaves a returned letter at the head, as a crash does by itself.
//
// Later laps hand either sign on as the mark.
const disorderMark = "~"

type disorder struct {
	metDisorder bool
	marking     bool
	lastRenewed uint64 // the number of the last letter that the next lap would recognise as a double
}

func (k *keeper) markDisorder() { k.marking = true }

func (k *keeper) noteDisorder(d *amqp.Delivery) {
	if k.counting && (d.Redelivered || strings.HasPrefix(stored.LapOf(d), disorderMark)) {
		k.metDisorder, k.marking = true, true
	}
}

// mark is what the lap writes on a copy.
func (k *keeper) mark() string {
	if k.marking {
		return disorderMark + k.name
	}
	return k.name
}

func (k *keeper) isOwnCopy(l letter) bool { return strings.TrimPrefix(l.Lap, disorderMark) == k.name }

// leaveSign takes back the ack of a letter that has been renewed, which is still held back if it came
// with the last portion. The letter is then there twice, until the next lap.
func (k *keeper) leaveSign() {
	k.acks.due = slices.DeleteFunc(k.acks.due, func(number uint64) bool { return number == k.lastRenewed })
}
