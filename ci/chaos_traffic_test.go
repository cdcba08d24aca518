package ci

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

const (
	frameGap             = 8 * time.Millisecond // between the bursts of a lane
	dpdkLane, guestLane  = 1, 2
	guestPort, hoardPort = 7, 8
	// The steady frames are one flow, which no churned flow diverts. The others have so many source ports.
	steadyPort                   = 1
	firstVariedPort, variedPorts = 0x100, 64
	// maxHeld bounds the frames that a forwarder may have taken, and not yet sent, as it dies.
	maxHeld = 4096
)

// lane is a stream of frames from one wire, through the switch, to another.
type lane struct {
	t                         testing.TB
	name                      string
	in, out                   *harness.Wire
	inPort, nextPort, outPort int // nextPort is outPort, or the guest's

	sending sync.Mutex // guards rng, and keeps the steady frames in order
	rng     *rand.Rand

	paused atomic.Bool // but for drain

	sent, delivered             atomic.Int64
	steadySent, steadyDelivered atomic.Int64
	latest                      atomic.Int64 // the number of the last steady frame that came
}

// addLanes makes one lane for the kernel-port worker, one for a PMD, and one through both and a guest.
func (c *chaos) addLanes(stream func(uint64) *rand.Rand) {
	polled := func(bridge, name string, port int, _ ...string) *harness.Wire {
		c.Veth(name, c.Host, name+"-w")
		c.AddDPDK(bridge, name, port, fmt.Sprintf("net_af_packet%d,iface=%s,framecnt=4096", port, name))
		return c.Wire(name + "-w")
	}
	for i, name := range []string{"kernel", "dpdk", "guest"} {
		add, l := c.AddWire, &lane{t: c.T, name: name, inPort: 2*i + 1, nextPort: 2*i + 2, outPort: 2*i + 2, rng: stream(uint64(10 + i))}
		if i == dpdkLane {
			add = polled
		}
		l.in, l.out = add("br0", name+"-in", l.inPort), add("br0", name+"-out", l.outPort)
		c.lanes = append(c.lanes, l)
	}
	c.lanes[guestLane].nextPort = guestPort
	c.AddPort("br0", "vm", guestPort, "type=dpdkvhostuserclient", "options:vhost-server-path="+c.Path("vm"))
	c.books = books{hoard: c.AddWire("br0", "hoard", hoardPort), excused: map[string]int64{}, drops: vswitch.Drops{}}
}

func (l *lane) address() string { return fmt.Sprint("10.0.1.", l.inPort) }
func (l *lane) entryFlow() string {
	return fmt.Sprint("udp,in_port=", l.inPort, ",nw_dst=", l.address())
}
func (l *lane) exitFlow() string { return fmt.Sprint("table=2, in_port=", l.inPort) }

// send sends a steady frame, and three of new connections.
func (l *lane) send() { l.sendBurst(3) }

func (l *lane) sendBurst(varied int) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if varied > 0 && l.paused.Load() {
		return
	}
	frames := []harness.UDP{{SrcPort: steadyPort, Payload: binary.BigEndian.AppendUint64(nil, uint64(l.steadySent.Add(1)))}}
	for range varied {
		frames = append(frames, harness.UDP{
			SrcPort: firstVariedPort + l.rng.IntN(variedPorts), DstPort: 1 + l.rng.IntN(60000), Payload: make([]byte, l.rng.IntN(1400)),
		})
	}
	for _, frame := range frames {
		frame.Dst = l.address()
		if err := l.in.TrySend(frame.Frame()); err != nil {
			l.t.Errorf("the %s lane: %v", l.name, err)
		}
		l.sent.Add(1)
	}
}

func (l *lane) receive(done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		default:
		}
		frame, err := l.out.TryReceive(100 * time.Millisecond)
		if err != nil {
			continue
		}
		if udp := frame[packet.EthernetLen+packet.IPv4Len:]; binary.BigEndian.Uint16(udp) == steadyPort {
			n := int64(binary.BigEndian.Uint64(udp[8:]))
			if before := l.latest.Swap(n); n <= before {
				l.t.Errorf("the %s lane: frame %d came after frame %d", l.name, n, before)
			}
			l.steadyDelivered.Add(1)
		}
		l.delivered.Add(1)
	}
}

// awaitLanes returns once each lane has delivered a frame that was sent after the call.
func (c *chaos) awaitLanes() {
	for _, l := range c.lanes {
		before := l.steadySent.Load()
		harness.Eventually(c.T, "frames on the "+l.name+" lane", func() bool {
			l.send()
			return l.latest.Load() > before
		})
	}
}

// drain returns once the very last frame sent has arrived. Counts that stand still do not show
// that the lane is empty: a guest that gets no CPU holds its frames for as long.
func (l *lane) drain() {
	var sentAt time.Time
	harness.Eventually(l.t, "the "+l.name+" lane to empty", func() bool {
		if time.Since(sentAt) > 2*time.Second { // a full queue may have dropped it
			l.sendBurst(0)
			sentAt = time.Now()
		}
		return l.latest.Load() == l.steadySent.Load()
	})
}

// books account for the frames. They compare pairs of counts that should be equal.
type books struct {
	hoard *harness.Wire // feeds exhaustPool
	// excused holds, for each pair, the difference that faults so far were allowed to make.
	excused map[string]int64
	// atRisk holds, for each lane, the frames that were under way during the last fault.
	atRisk []int64

	drops, lastDrops vswitch.Drops // the totals of all time, and the switch's at the last audit
	mostHeld         int64
}

func (b *books) open(lanes []*lane) {
	b.atRisk = nil
	for _, l := range lanes {
		b.atRisk = append(b.atRisk, -l.latest.Load())
	}
}

func (b *books) close(lanes []*lane) {
	for i, l := range lanes {
		b.atRisk[i] = 4 * (b.atRisk[i] + l.steadySent.Load() + 1) // a burst has four frames
	}
}

// pair is the difference between two counts, and by how much it may have changed.
type pair struct {
	name               string
	difference, leeway int64
}

const (
	heldPair      = "packets that came, less those sent, given to control or dropped by name"
	anyDifference = 1 << 62
)

var flowCount = regexp.MustCompile(`table=(\d+), n_packets=(\d+), .* in_port=(\d+)|table=(0), n_packets=(\d+), .*,in_port=(\d+)`)

// pairs reads all counts after a fault.
func (c *chaos) pairs(state *perf.Snapshot, loses loss) []pair {
	ports, flows := map[int]*vswitch.InterfaceState{}, map[string]int64{}
	for i := range state.Interfaces {
		ports[int(state.Interfaces[i].OFPort)] = &state.Interfaces[i]
	}
	for _, m := range flowCount.FindAllStringSubmatch(c.Ofctl("dump-flows", "br0"), -1) {
		flows[m[1]+m[4]+"/"+m[3]+m[6]], _ = strconv.ParseInt(m[2]+m[5], 10, 64)
	}
	upTo := func(least loss, most int64) int64 {
		if loses >= least {
			return most
		}
		return 0
	}
	uncounted := upTo(losesCounters, anyDifference)
	held := max(uncounted, upTo(losesFrames, maxHeld))
	unparked := max(held, int64(state.Drops["miss_queue_full"]-min(state.Drops["miss_queue_full"], c.books.lastDrops["miss_queue_full"])))
	came, went := cameAndWent(state)
	guest := ports[guestPort]
	pairs := []pair{
		{heldPair, int64(came - went), held},
		{"frames given to the guest, less those that it returned", int64(guest.TxPackets - guest.RxPackets), max(uncounted, upTo(losesGuestFrames, c.books.atRisk[guestLane]))},
	}
	for i, l := range c.lanes {
		in, next, out := ports[l.inPort], ports[l.nextPort], ports[l.outPort]
		missed, steadyLost := upTo(losesFrames, slices.Max(c.books.atRisk)), unparked
		if loses >= losesFrames || i == guestLane && loses == losesGuestFrames {
			steadyLost = c.books.atRisk[i]
		} else if i == guestLane { // a guest that is slow costs frames, but they are dropped by name
			steadyLost += int64(guest.TxDropped) - c.books.excused["guest drops"]
		}
		strays := int64(0)
		if i == dpdkLane && loses == takesStrays {
			strays = anyDifference
		}
		pairs = append(pairs,
			pair{l.name + ": frames sent, less those that the port received", l.sent.Load() - int64(in.RxPackets), max(uncounted, missed, strays)},
			pair{l.name + ": frames that the port sent, less those delivered", int64(out.TxPackets) - l.delivered.Load(), held},
			pair{l.name + ": frames received, less those of the first flow", int64(in.RxPackets) - flows[fmt.Sprint("0/", l.inPort)], max(unparked, strays)},
			pair{l.name + ": frames of the last flow, less those sent or dropped", flows[fmt.Sprint("2/", l.inPort)] - int64(next.TxPackets+next.TxDropped), held},
			pair{l.name + ": steady frames sent, less those delivered", l.steadySent.Load() - l.steadyDelivered.Load(), steadyLost},
		)
	}
	return append(pairs, pair{"guest drops", int64(guest.TxDropped), anyDifference})
}

// balance waits until the frames have come to rest, and all pairs are within their leeway.
func (c *chaos) balance(after string, loses loss) {
	b := &c.books
	var state perf.Snapshot
	var pairs, before []pair
	c.awaitRest()
	c.await("the packets to balance after "+after, func() (amiss []string) {
		c.Appctl("revalidator/wait")
		state = snapshotOf(c.Switch)
		if before, pairs = pairs, c.pairs(&state, loses); !slices.Equal(before, pairs) {
			amiss = append(amiss, "the counts are still changing")
		}
		for _, p := range pairs {
			if change := p.difference - b.excused[p.name]; max(change, -change) > p.leeway {
				amiss = append(amiss, fmt.Sprintf("%s: %d more, where %d may be; drops: %v", p.name, change, p.leeway, state.Drops))
			}
		}
		return amiss
	})
	if loses == losesFrames {
		b.mostHeld = max(b.mostHeld, pairs[0].difference-b.excused[heldPair])
	}
	for _, p := range pairs {
		b.excused[p.name] = p.difference
	}
	if loses == losesCounters {
		b.lastDrops = nil
	}
	for reason, count := range state.Drops {
		b.drops[reason] += count - b.lastDrops[reason]
	}
	b.lastDrops = maps.Clone(state.Drops)
}

// awaitRest waits for the lanes to work, then for the packets that are parked, and then for all that is under way.
func (c *chaos) awaitRest() {
	c.awaitLanes()
	c.Appctl("revalidator/wait")
	for _, l := range c.lanes {
		l.drain()
	}
}

func (b *books) summary(lanes []*lane) (lines []string) {
	for _, l := range lanes {
		lines = append(lines, fmt.Sprintf("%s lane: %d frames sent, %d delivered; of %d steady ones, %d lost and none out of order",
			l.name, l.sent.Load(), l.delivered.Load(), l.steadySent.Load(), l.steadySent.Load()-l.steadyDelivered.Load()))
	}
	return append(lines, fmt.Sprint("dropped by name: ", b.drops), fmt.Sprintf("a killed forwarder took at most %d packets with it", b.mostHeld))
}
