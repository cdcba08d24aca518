package session

import (
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
)

// limiter paces one kind of packet-in. Those over the rate wait in a queue for
// each input port; the ports take turns, and the longest queue pays for overflow.
type limiter struct {
	tokens   *rate.Limiter
	capacity int
	queues   []*portQueue // in the order of their turns; none is empty

	bypassed, queued, dropped, backlog int
}

type portQueue struct {
	port     uint32
	messages [][]byte
}

// newLimiter returns nil, which limits nothing, for a rate of zero.
func newLimiter(perSecond, burst int) *limiter {
	if perSecond <= 0 {
		return nil
	}
	if burst <= 0 {
		burst = max(perSecond/4, 1)
	}
	// The bucket must hold what accrues between two ticks, or the rate is never reached.
	bucket := max(burst, perSecond*int(slowpath.TickInterval)/int(time.Second))
	return &limiter{tokens: rate.NewLimiter(rate.Limit(perSecond), bucket), capacity: burst}
}

// admit reports whether a message may go at once. If not, it keeps a copy.
func (l *limiter) admit(port uint32, message []byte, now time.Time) bool {
	if l == nil {
		return true
	}
	if l.backlog == 0 && l.tokens.AllowN(now, 1) {
		l.bypassed++
		return true
	}
	if l.backlog >= l.capacity {
		longest := slices.MaxFunc(l.queues, func(a, b *portQueue) int { return len(a.messages) - len(b.messages) })
		l.pop(slices.Index(l.queues, longest))
		l.dropped++
	}
	i := slices.IndexFunc(l.queues, func(q *portQueue) bool { return q.port == port })
	if i < 0 {
		i, l.queues = len(l.queues), append(l.queues, &portQueue{port: port})
	}
	l.queues[i].messages = append(l.queues[i].messages, slices.Clone(message))
	l.queued++
	l.backlog++
	return false
}

// pop takes a queue's oldest message, and sends the queue to the back of the line.
func (l *limiter) pop(i int) []byte {
	q := l.queues[i]
	message := q.messages[0]
	l.queues = slices.Delete(l.queues, i, i+1)
	if q.messages = q.messages[1:]; len(q.messages) > 0 {
		l.queues = append(l.queues, q)
	}
	l.backlog--
	return message
}

// release sends the messages whose turn has come.
func (l *limiter) release(now time.Time, send func([]byte)) {
	for l != nil && l.backlog > 0 && l.tokens.AllowN(now, 1) {
		send(l.pop(0))
	}
}

func (l *limiter) report(kind string, status map[string]string) {
	if l == nil {
		return
	}
	for name, n := range map[string]int{"bypassed": l.bypassed, "queued": l.queued, "dropped": l.dropped, "backlog": l.backlog} {
		status["packet-in-"+kind+"-"+name] = strconv.Itoa(n)
	}
}
