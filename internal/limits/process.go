package limits

import "syscall"

// For the standard streams, the poller, the listener, publishing, lookups and files.
const ownDescriptors = 18

// OfProcess returns a budget of what the limit of open files leaves. An eighth of the limit is for probes and commands.
func OfProcess(brokerConnections int) (*Budget, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	limit := int(min(files.Cur, 1<<30))
	return NewBudget(max(limit-limit/8-ownDescriptors-brokerConnections, 2)), nil
}
