package stored

import "strings"

// IsReserved reports whether a header would let a publisher choose other queues, or forge the supervisor's record.
func IsReserved(name string) bool {
	return name == "CC" || name == "BCC" || strings.HasPrefix(strings.ToLower(name), ownPrefix)
}

// IsBrokersNote reports whether a header is one in which the broker notes where a message has been.
func IsBrokersNote(name string) bool {
	return steersBroker(name) && !IsReserved(name) || name == "x-delivery-count" || name == "x-acquired-count" || name == "x-stream-offset"
}
