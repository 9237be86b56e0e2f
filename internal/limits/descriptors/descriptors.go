// Package descriptors works out how many file descriptors the process can spare for handlers and parked messages.
package descriptors

import (
	"syscall"

	"amqp-supervisor/internal/limits"
)

// For the standard streams, the poller, the listener, publishing, lookups and files.
const reserved = 18

// Budget is the one budget of the process. Package memlimit gives it its memory.
type Budget = limits.Budget

// New returns a budget of that many descriptors.
func New(total int) *Budget { return limits.NewBudget(total) }

// OfProcess returns a budget of what the limit of open files leaves. An eighth of the limit is for probes and commands.
func OfProcess(brokerConnections int) (*Budget, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	limit := int(min(files.Cur, 1<<30))
	return New(max(limit-limit/8-reserved-brokerConnections, 2)), nil
}
