package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrNoSuchQueue means that a name stands for no queue of the config.
var ErrNoSuchQueue = errors.New("no such queue")

// FindQueue gives the index of the queue that a user means. Beside an ID it takes a name with a group
// or virtual host that the ID leaves out, so a script can use one that outlasts changes to the config.
func FindQueue(queues []*Queue, name string) (int, error) {
	if i := slices.IndexFunc(queues, func(q *Queue) bool { return q.ID() == name }); i >= 0 {
		return i, nil
	}
	var meant []string
	for i, q := range queues {
		if q.isCalled(name) {
			return i, nil
		}
		if name == q.Name || name == q.Name+"@"+q.VHost {
			meant = append(meant, q.ID())
		}
	}
	if len(meant) > 0 {
		return -1, fmt.Errorf("%w; write %s", ErrNoSuchQueue, strings.Join(meant, " or "))
	}
	return -1, ErrNoSuchQueue
}

func (q *Queue) isCalled(name string) bool {
	name, hasVHost := strings.CutSuffix(name, "@"+q.VHost)
	if q.Elsewhere && !hasVHost {
		return false
	}
	return name == q.Name && !q.Stream.IsShared || q.Stream.Group != "" && name == q.Name+":"+q.Stream.Group
}
