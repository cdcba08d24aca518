package device

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// What some NIC demands, and no call tells. It costs nothing to hold all of them to it.
const (
	nicMinFrame      = 20        // mlx5 needs more than 18 bytes; i40e, ice and iavf 17
	leastSegmentSize = 64        // of ice; bnxt stops a burst at one under 4
	longestBuffer    = 1<<14 - 1 // of vmxnet3 and Intel's NICs
	longestHeaders   = 192       // of mlx5
	longestChain     = 31        // of bnxt
)

// txDriver is a driver's side of its transmit queues, as dpdk.Port has it.
type txDriver interface {
	Prepare(t *dpdk.Thread, queue int, frames []*packet.Buffer) int
	Send(t *dpdk.Thread, queue int, frames []*packet.Buffer) int
}

// transmitter gives a driver frames in a form that it takes. What it refuses to finish is finished here.
type transmitter struct {
	driver txDriver
	dpdk.Features
	maxChain   int        // zero for a virtual device, which takes a frame of any length in one buffer
	pool       *dpdk.Pool // with FastFree
	knownPorts bool
	queues     []txProgress
}

// txProgress counts a queue's bursts, for the watchdog.
type txProgress struct {
	moved, refused uint64
	_              [48]byte
}

func newTransmitter(driver txDriver, info dpdk.PortInfo, setup dpdk.PortSetup, pool *dpdk.Pool) transmitter {
	x := transmitter{driver: driver, Features: setup.Features, pool: pool, knownPorts: driverQuirks[info.Driver].knownPorts, queues: make([]txProgress, setup.TxQueues)}
	if !isVirtual(info) {
		x.maxChain = max(min(info.MaxChain, longestChain), 1)
	}
	return x
}

// send is Device.Send.
func (x *transmitter) send(t *pmdThread, queue int, frames []*packet.Buffer) int {
	if x.FastFree {
		frames = x.bringHome(t, frames)
	}
	if !x.Checksums {
		return x.give(t, queue, frames)
	}
	var refused frameSet
	next := 0
	for i, b := range frames {
		switch {
		case !b.Offloaded():
		case !b.IsLargeSegment():
			if !x.ask(t, queue, frames[i:i+1]) {
				b.FinishChecksum()
			}
		default:
			if next += x.give(t, queue, frames[next:i]); next < i {
				return refused.moveToEnd(frames[:next])
			}
			if next++; !x.sendLarge(t, queue, frames[i:i+1]) {
				refused = refused.with(i)
			}
		}
	}
	return refused.moveToEnd(frames[:next+x.give(t, queue, frames[next:])])
}

// give hands the driver frames that are ready. One PMD at a time has the queue, and so its counts.
//
//go:norace
func (x *transmitter) give(t *pmdThread, queue int, frames []*packet.Buffer) int {
	if len(frames) == 0 {
		return 0
	}
	sent := x.driver.Send(&t.Thread, queue, frames)
	if sent > 0 {
		x.queues[queue].moved++
	} else {
		x.queues[queue].refused++
	}
	return sent
}

// bringHome copies each frame that lies elsewhere into the device's pool. It returns the frames up to one that found no buffer.
func (x *transmitter) bringHome(t *pmdThread, frames []*packet.Buffer) []*packet.Buffer {
	for i, b := range frames {
		if x.pool.Holds(b) {
			continue
		}
		home := t.Thread.Alloc(x.pool, b.Len())
		if home == nil {
			return frames[:i]
		}
		copy(home.Bytes(), b.Bytes())
		t.Free(frames[i : i+1])
		frames[i] = home
	}
	return frames
}

// ask reports whether the driver will finish a frame in its one buffer. If not, the frame is as it was.
func (x *transmitter) ask(t *pmdThread, queue int, one []*packet.Buffer) bool {
	request, plain := one[0].Delegate()
	if !plain {
		return false
	}
	if dpdk.RequestOffload(one[0], request, x.IPChecksums); x.driver.Prepare(&t.Thread, queue, one) == 1 {
		return true
	}
	dpdk.WithdrawOffload(one[0], request)
	return false
}

// sendLarge takes a large segment, unless it reports that the queue had no room for all of it.
func (x *transmitter) sendLarge(t *pmdThread, queue int, one []*packet.Buffer) (sent bool) {
	b := one[0]
	request, outer, ok := x.delegate(b)
	switch chain := t.scratch[:1]; {
	case !ok || request.SegmentSize < leastSegmentSize:
	case outer.Needs == 0 && (x.maxChain == 0 || !dpdk.IsExternal(b) && b.Len() <= longestBuffer):
		if x.ask(t, queue, one) {
			return x.give(t, queue, one) == 1
		}
	case dpdk.IsExternal(b):
		if chain[0] = t.Chain(b, request.Payload, x.maxChain); chain[0] == nil {
			break
		}
		if outer.Needs == 0 {
			dpdk.RequestOffload(chain[0], request, x.IPChecksums)
		} else {
			dpdk.RequestTunnelOffload(chain[0], request, outer)
		}
		accepted := x.driver.Prepare(&t.Thread, queue, chain) == 1
		if accepted && x.give(t, queue, chain) == 1 {
			t.Free(one)
			return true
		}
		if t.Free(chain); accepted {
			return false
		}
	}
	if sent = x.sendPieces(t, queue, b); sent {
		t.Free(one)
	}
	return sent
}

// delegate describes a large segment, and reports whether the device may cut it.
func (x *transmitter) delegate(b *packet.Buffer) (r packet.Request, outer dpdk.Outer, ok bool) {
	const vxlanPort, genevePort = 4789, 6081
	if r, ok = b.Delegate(); ok {
		return r, outer, true
	}
	r, t, ok := b.DelegateTunnelled()
	if !ok {
		return r, outer, false
	}
	if port := t.Port(b.Bytes()); x.knownPorts && !t.GRE && (t.Geneve && port != genevePort || !t.Geneve && port != vxlanPort) {
		return r, outer, false
	}
	outer, ok = dpdk.OuterOf(b.Bytes(), r, t)
	return r, outer, ok && outer.Needs&^x.Tunnels == 0 && r.Payload <= longestHeaders
}

// sendPieces cuts a large segment, and reports whether all of its frames left.
func (x *transmitter) sendPieces(t *pmdThread, queue int, b *packet.Buffer) bool {
	pieces, whole := t.scratch[:0], true
	flush := func() {
		sent := x.give(t, queue, pieces)
		t.Free(pieces[sent:])
		pieces, whole = pieces[:0], whole && sent == len(pieces)
	}
	err := b.Cut(t.Alloc, func(piece *packet.Buffer) {
		if pieces = append(pieces, piece); len(pieces) == cap(pieces) {
			flush()
		}
	})
	flush()
	return whole && err == nil
}
