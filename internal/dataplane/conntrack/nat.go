package conntrack

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// How hard one connection tries for a free tuple. Smaller ranges are searched in full.
const (
	addressAttempts = 8
	portAttempts    = 128
)

// unkeyed takes the place of the table's secret where a choice must outlast the table.
var unkeyed = secret{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb, 0xd6e8feb86659fd93}

func (r *Request) translatesNew() bool {
	return r.Commit && (r.NAT.Mode == NATSource || r.NAT.Mode == NATDestination)
}

// foreseeReplies prefetches the buckets of the reply tuples that new connections are likely to get.
// There is one request for all packets, or one for each.
func (w *Worker) foreseeReplies(requests []*Request, packets []*flow.Packet) {
	v, t := &w.visit, w.table
	level, buckets, step := t.index.level(w.level), w.foreseen[:0], min(len(requests)-1, 1)
	for i, p := range packets {
		if w.shortcut.guesses[i%packet.MaxBurst] != 0 {
			continue
		}
		r, l3 := requests[i*step], p.Buf.Layers.L3
		if r.translatesNew() && l3 != 0 && v.parse(p.Buf.Bytes()[l3:], r.Zone, isIPv6(p)) && v.readTuple(&v.tuple) != untrackable {
			back := v.tuple.reversed()
			v.request, v.foreseeing = r, true
			v.chooseFromRange(&back, &r.NAT)
			v.foreseeing = false
			buckets = append(buckets, level.offsetOf(t.secret.hash(t.secret.brief(&back), back.wirePorts(), back.class)))
		}
	}
	prefetch.Lines(unsafe.Pointer(&level[0]), buckets)
}

// chooseFromRange changes one end of the reply tuple to a free address and port.
func (v *visit) chooseFromRange(back *tuple, nat *NAT) bool {
	end := dst // replies go to a translated source
	if nat.Mode == NATDestination {
		end = src
	}
	count, start := nat.addressCount(), uint64(0)
	attempts := min(count, addressAttempts)
	switch {
	case count == 1:
	case nat.Flags&NATPersistent != 0:
		start, attempts = unkeyed.digest(&v.tuple.addr[src])>>32, 1
	default:
		start = uint64(v.secret.hash(v.secret.brief(&v.tuple), 0, v.class))
	}
	ports := back.port
	for i := range attempts {
		if back.port = ports; nat.AddrMin != (address{}) {
			back.addr[end] = nat.address((start + i) % count)
		}
		if v.choosePort(back, end, nat) {
			return true
		}
	}
	return false
}

func (v *visit) choosePort(back *tuple, end int, nat *NAT) bool {
	own, scatter := back.port[end], nat.Flags&(NATHash|NATRandom) != 0 && v.class.hasPorts()
	if nat.PortMin|nat.PortMax == 0 || !v.class.hasPorts() {
		// Only the source port is ours to choose: the destination's names a service.
		return (!scatter || end == src) && v.unused(back) || v.varyPort(back, dst)
	}
	low, high := max(nat.PortMin, 1), max(nat.PortMin, nat.PortMax)
	if !scatter && low <= own && own <= high && v.unused(back) {
		return true
	}
	return v.searchPorts(back, end, low, high) || end == src && v.varyPort(back, dst)
}

// varyPort looks for a free port that is as privileged as the present one.
func (v *visit) varyPort(back *tuple, end int) bool {
	switch own := back.port[end]; {
	case v.class.isICMP():
		return v.searchPorts(back, end, 0, math.MaxUint16)
	case !v.class.hasPorts():
		return false
	case own < 1024 && v.searchPorts(back, end, 1, 1023):
		return true
	}
	return v.searchPorts(back, end, 1024, math.MaxUint16)
}

func (v *visit) searchPorts(back *tuple, end int, low, high uint16) bool {
	count := uint32(high-low) + 1
	draw := uint64(v.secret.hash(v.secret.brief(&v.tuple), v.tuple.wirePorts(), v.class))
	if v.request.NAT.Flags&NATRandom != 0 {
		draw = v.worker.random.Uint64()
	}
	for range min(count, portAttempts) {
		if back.port[end] = low + uint16(uint32(draw)%count); v.unused(back) {
			return true
		}
		if count <= portAttempts {
			draw = uint64(uint32(draw)%count + 1)
		} else {
			draw = flow.Mix(draw^v.secret[1], v.secret[2]) // neighbours of a used port tend to be used
		}
	}
	return false
}

// addressCount returns the size of the range, or of its first 2³² addresses.
func (n *NAT) addressCount() uint64 {
	if n.AddrMax == (address{}) {
		return 1
	}
	lowHigh, lowLow := n.number(&n.AddrMin)
	highHigh, highLow := n.number(&n.AddrMax)
	span, borrow := bits.Sub64(highLow, lowLow, 0)
	switch beyond, negative := bits.Sub64(highHigh, lowHigh, borrow); {
	case negative != 0:
		return 1
	case beyond != 0:
		span = math.MaxUint32
	}
	return min(span, math.MaxUint32) + 1
}

func (n *NAT) number(a *address) (high, low uint64) {
	if n.IPv6 {
		return binary.BigEndian.Uint64(a[:]), binary.BigEndian.Uint64(a[8:])
	}
	return 0, uint64(binary.BigEndian.Uint32(a[:]))
}

// address returns the address at an offset into the range.
func (n *NAT) address(offset uint64) (a address) {
	high, low := n.number(&n.AddrMin)
	low, carry := bits.Add64(low, offset, 0)
	if n.IPv6 {
		binary.BigEndian.PutUint64(a[:], high+carry)
		binary.BigEndian.PutUint64(a[8:], low)
	} else {
		binary.BigEndian.PutUint32(a[:], uint32(low))
	}
	return a
}

// translate makes the packet, and its key, look as the connection's other end expects.
func (v *visit) translate() {
	var back tuple
	v.loadTuple(&back, v.slot, v.direction.other(), v.tuple.class)
	to := back.reversed()
	if v.role == complaint {
		v.translateComplaint(&back, &to)
	} else {
		v.rewrite(&to, v.role)
		if v.class.proto() == packet.ProtoSCTP {
			binary.LittleEndian.PutUint32(v.segment[8:], packet.SCTPChecksum(v.segment))
		}
		if v.class.hasPorts() {
			v.key.L4Src.Set(to.port[src])
			v.key.L4Dst.Set(to.port[dst])
		}
	}
	if v.class.ipv6() {
		v.key.IPv6Src, v.key.IPv6Dst = to.addr[src], to.addr[dst]
	} else {
		v.key.IPv4Src, v.key.IPv4Dst = [4]byte(to.addr[src][:]), [4]byte(to.addr[dst][:])
	}
}

// translateComplaint restores the quoted packet to what its sender sent, and
// leaves the addresses of the error in to.
func (v *visit) translateComplaint(quoted, to *tuple) {
	var present tuple
	v.quoted.rewrite(quoted, v.quoted.readTuple(&present))
	// A router on the way keeps its own address, unless it stands behind a
	// translated one, where its address means nothing to the receiver.
	if to.addr[src] == v.tuple.addr[src] {
		v.readTuple(&present)
		to.addr[src] = present.addr[src]
	}
	v.setAddresses(&to.addr)
	const icmpChecksumAt = 2
	v.seal(icmpChecksumAt)
}
