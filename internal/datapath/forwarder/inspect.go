package forwarder

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
)

// LendConnections returns copies of tracked connections, for a rehearsal.
func (f *Forwarder) LendConnections(request datapath.LoanRequest) (lent []byte, err error) {
	err = f.Call("LendConnections", request, &lent)
	return lent, err
}

// claiming is held from finding a free capture to turning it on.
var claiming sync.Mutex

// Capture reads the frames that the workers copy for it. It is for one goroutine.
type Capture struct {
	session *session
	slot    int
	serial  uint32
	readers []datapath.Reader // by worker
	counted uint64            // of the slot's lost frames
}

// StartCapture has the workers copy the first snapLen bytes of the frames that a
// filter accepts. No places mean every port.
func (f *Forwarder) StartCapture(places []datapath.Place, events datapath.Event, snapLen uint32, filter []pcapfilter.Instruction) (*Capture, error) {
	if len(places) > datapath.MaxCapturePlaces {
		return nil, fmt.Errorf("a capture can name %d interfaces; name none to watch every device", datapath.MaxCapturePlaces)
	}
	if len(filter) > datapath.MaxFilterLen {
		return nil, fmt.Errorf("the filter compiles to more than %d instructions; use a simpler one", datapath.MaxFilterLen)
	}
	claiming.Lock()
	defer claiming.Unlock()
	c := &Capture{session: f.current.Load()}
	captures := &c.session.memory.Captures
	if c.slot = bits.TrailingZeros64(^captures.Active.Load()); c.slot >= datapath.MaxCaptures {
		return nil, fmt.Errorf("%d captures are running already; end one of them", datapath.MaxCaptures)
	}
	config := &captures.Configs[c.slot]
	config.Events, config.SnapLen = events, snapLen
	config.NumPlaces, config.FilterLen = uint32(copy(config.Places[:], places)), uint32(copy(config.Filter[:], filter))
	config.Serial++
	c.serial = config.Serial
	for i := range c.session.memory.UsedWorkers() {
		ring := c.ring(i)
		ring.Tail.Store(ring.Head.Load())
		c.counted += ring.Lost.Load()
	}
	captures.Active.Or(1 << c.slot)
	_ = c.session.call("ShowCaptures", datapath.None(false), nil) // Read tells if the forwarder has ended
	return c, nil
}

func (c *Capture) ring(worker int) *datapath.CaptureRing {
	return &c.session.memory.Workers[worker].Captures[c.slot]
}

// Read hands visit the frames that wait, each valid during the call, and returns
// how many others were lost since the last Read. It does not block.
func (c *Capture) Read(visit func(*datapath.CaptureMessage, []byte)) (lost uint64, err error) {
	for i := range c.session.memory.UsedWorkers() {
		ring := c.ring(i)
		if i == len(c.readers) {
			c.readers = append(c.readers, datapath.NewReader(ring.Words[:], &ring.Head, &ring.Tail))
		}
		// The ring is not refilled before Done, so a flood cannot keep this loop going.
		for c.readers[i].Ready() {
			_, message := c.readers[i].Next()
			if header, rest := datapath.Split[datapath.CaptureMessage](message); header.Serial == c.serial {
				visit(header, datapath.AsBytes(rest)[:header.Copied])
			}
		}
		c.readers[i].Done()
		lost += ring.Lost.Load()
	}
	if c.session.hasEnded() {
		err = errors.New("the forwarder has ended; start the capture again")
	}
	lost, c.counted = lost-c.counted, lost
	return lost, err
}

// Stop ends the capture, and gives its place to another.
func (c *Capture) Stop() { c.session.memory.Captures.Active.And(^(uint64(1) << c.slot)) }
