package qos

import (
	"math/bits"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A frame that has waited for MaxDelay is dropped, unless the queue has at most
// leastBacklog bytes, without which a slow one could not keep TCP going.
const (
	MaxDelay     = 50 * time.Millisecond
	leastBacklog = 16 << 10
)

// The room of a queue, and of all the queues of a port, in bytes. The least holds three large segments.
const (
	leastRoom, mostRoom = 256 << 10, 4 << 20
	portRoom            = 64 << 20
)

// roomFor returns the bytes that one of that many queues may hold, if it sends at most at a rate. It is a power of two.
func roomFor(rate float64, queues int) int {
	bytes := int(min(2*rate*MaxDelay.Seconds(), mostRoom, float64(portRoom/queues)))
	return max(1<<bits.Len(uint(bytes))>>1, leastRoom)
}

// backlog holds copies of the frames that wait, so that a slow port keeps no buffers from the others.
type backlog struct {
	words      []uint64
	head, tail datapath.Position
	writer     datapath.Writer
	reader     datapath.Reader
	frames     int
}

type heldFrame struct {
	since   int64
	length  uint32
	offload packet.Offload
}

const kindFrame datapath.Kind = 1

func (l *backlog) init(room int) {
	l.words = offheap.Make[uint64](room / 8)
	l.writer, l.reader = datapath.NewWriter(l.words, &l.head), datapath.NewReader(l.words, &l.head, &l.tail)
}

// push reports false if there is no room.
func (l *backlog) push(b *packet.Buffer, now int64) bool {
	message := l.writer.Reserve(kindFrame, datapath.WordsOf[heldFrame](1)+datapath.WordsOf[byte](b.Len()), l.reader.Position())
	if message == nil {
		return false
	}
	header, rest := datapath.Split[heldFrame](message)
	*header = heldFrame{now, uint32(b.Len()), b.Offload()}
	copy(datapath.AsBytes(rest), b.Bytes())
	l.frames++
	return true
}

// pop takes the oldest frame. It returns nil if that has waited too long, or if there is no buffer for it.
func (l *backlog) pop(alloc func(int) *packet.Buffer, now int64) *packet.Buffer {
	_, message := l.reader.Next()
	header, rest := datapath.Split[heldFrame](message)
	if l.frames--; now-header.since > int64(MaxDelay) && (l.writer.Position()-l.reader.Position())*8 > leastBacklog {
		return nil
	}
	b := alloc(int(header.length))
	if b != nil {
		copy(b.Bytes(), datapath.AsBytes(rest))
		b.SetOffload(header.offload)
	}
	return b
}
