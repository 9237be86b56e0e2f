package adopt

import (
	"fmt"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"amqp-supervisor/internal/config"
)

var waitQueueName = regexp.MustCompile(`^(.+)\.retry\.\d+(ms|s|m|h)(\.high)?$`)

// longestPrefix leaves room for any delay that the config may be given later.
const longestPrefix = config.MaxNameLength - len(".retry.31535999999ms.high")

func (q *queue) isOurWaitQueue() bool {
	return waitQueueName.MatchString(q.Name) && q.Arguments["x-message-ttl"] != nil &&
		string(q.Arguments["x-dead-letter-exchange"]) == `""` && q.Arguments["x-dead-letter-routing-key"] != nil
}

// isOurDeadQueue goes by arguments that nobody else would choose. A classic one of format 1 has
// none, but always has wait queues beside it.
func (q *queue) isOurDeadQueue() bool {
	prefix, isNamedSo := strings.CutSuffix(q.Name, ".dead")
	if !isNamedSo || q.deadLettersOf != nil {
		return false
	}
	limit, _ := q.Arguments["x-delivery-limit"].Int()
	return limit == math.MaxInt32 || q.Type == config.TypeClassic && !q.IsBounded() && q.Arguments["x-overflow"].Text() == "reject-publish" ||
		slices.ContainsFunc(q.estate.sides[prefix], (*queue).isOurWaitQueue)
}

// noteAsSide files a queue that has the name of a wait or dead queue under its prefix.
func (q *queue) noteAsSide() {
	e := q.estate
	prefix, isSide := strings.CutSuffix(q.Name, ".dead")
	if named := waitQueueName.FindStringSubmatch(q.Name); named != nil {
		prefix, isSide = named[1], true
	}
	if isSide {
		e.sides[prefix] = append(e.sides[prefix], q)
	}
	if q.isOurWaitQueue() {
		e.prefixInUse[q.Arguments["x-dead-letter-routing-key"].Text()] = prefix
	}
}

// claimSidePrefix finds a prefix whose wait and dead queues have room in a name and are nobody else's.
func (q *queue) claimSidePrefix(needsDeadQueue bool) string {
	e := q.estate
	isForeign := func(side *queue) bool {
		if strings.HasSuffix(side.Name, ".dead") {
			return needsDeadQueue && !side.isOurDeadQueue()
		}
		return !side.isOurWaitQueue() || side.Arguments["x-dead-letter-routing-key"].Text() != q.Name
	}
	isFree := func(prefix string) bool {
		return isWritable(prefix) && len(prefix) <= longestPrefix && !strings.HasPrefix(prefix+".", "amq.") &&
			!e.claimed[prefix] && !slices.ContainsFunc(e.sides[prefix], isForeign)
	}
	prefix := e.prefixInUse[q.Name]
	for try := 0; !isFree(prefix); try++ {
		prefix = q.sidePrefixChoice(try)
	}
	e.claimed[prefix] = true
	return prefix
}

func (q *queue) sidePrefixChoice(try int) string {
	switch try {
	case 0:
		return q.Name
	case 1:
		return q.Name + "-supervisor"
	default:
		suffix := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(q.Name+strconv.Itoa(try))))
		return strings.ToValidUTF8(q.Name[:min(len(q.Name), longestPrefix-len(suffix))], "") + suffix
	}
}
