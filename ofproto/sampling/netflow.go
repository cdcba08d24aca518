package sampling

import (
	"encoding/binary"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// NetFlow holds the settings of an exporter of NetFlow, version 5.
type NetFlow struct {
	Targets              []netip.AddrPort
	OneIn                uint32
	EngineType, EngineID uint8
	// MarkInterfaces puts the low seven bits of EngineID above the nine of each port number.
	MarkInterfaces bool
	ActiveTimeout  time.Duration // zero for none
}

// NetFlowPort is the one on which collectors commonly listen.
const NetFlowPort = 2055

// MaxNetFlowOneIn keeps what one sample stands for well within a record's counters.
const MaxNetFlowOneIn = 16383

const (
	netflowIdle  = 10 * time.Second
	netflowSweep = time.Second
	netflowFlows = 1 << 16
)

// netflowHeader and netflowRecord are as on the wire.
type netflowHeader struct {
	Version, Count                   uint16
	Uptime, Seconds, Nanos, Sequence uint32
	EngineType, EngineID             uint8
	_                                uint16 // the sampling rate, by which the counts are multiplied already
}

type netflowRecord struct {
	Src, Dst, _                 flow.IPv4
	Input, Output               uint16
	Packets, Bytes, First, Last uint32
	SrcPort, DstPort            flow.U16
	_, TCPFlags, Proto, TOS     uint8
	_                           [8]byte // what only a router knows
}

const netflowHeaderLen, netflowRecordLen = 24, 48

type netflowExporter struct {
	config *NetFlow
	collectors
	began, sweptAt time.Time
	cache          map[netflowRecord]*flowRecord // by a record without its counts, times and flags
	due            []netflowRecord
	sequence       uint32
}

// keptFor returns the exporter, which may be nil, if it has those settings, and else a new one or nil.
func (x *netflowExporter) keptFor(config *NetFlow, now time.Time) *netflowExporter {
	switch {
	case config == nil:
		return nil
	case x != nil && reflect.DeepEqual(x.config, config):
		return x
	}
	return &netflowExporter{config: config, collectors: newCollectors("netflow", config.Targets), began: now, cache: map[netflowRecord]*flowRecord{}}
}

func (x *netflowExporter) portNumber(port uint32) uint16 {
	const portBits = 9
	if x.config.MarkInterfaces {
		return uint16(x.config.EngineID)<<portBits | uint16(port)&(1<<portBits-1)
	}
	return uint16(port) // which gives a reserved port its number of OpenFlow 1.0
}

func (x *netflowExporter) sample(s *sampled, now time.Time) {
	k := &s.key
	if !flow.NeedsIPv4.Holds(k, nil) {
		return
	}
	x.Samples++
	id := netflowRecord{
		Src: k.IPv4Src, Dst: k.IPv4Dst, Input: x.portNumber(s.InPort), Output: x.portNumber(s.OutPort),
		SrcPort: k.L4Src, DstPort: k.L4Dst, Proto: k.IPProto, TOS: k.IPTOS &^ 3,
	}
	if flow.NeedsICMP.Holds(k, nil) {
		id.SrcPort, id.DstPort = flow.U16{}, flow.U16{k.L4Src[1], k.L4Dst[1]}
	}
	if x.cache[id] == nil {
		if len(x.cache) == netflowFlows {
			x.expire(func(*flowRecord) bool { return true })
		}
		x.cache[id] = &flowRecord{first: now}
	}
	r := x.cache[id]
	if r.add(s, now); r.ipBytes > math.MaxInt32 {
		x.export(id, r)
		delete(x.cache, id)
	}
}

func (x *netflowExporter) uptime(at time.Time) uint32 { return uint32(at.Sub(x.began).Milliseconds()) }

func (x *netflowExporter) export(id netflowRecord, r *flowRecord) {
	id.Packets, id.Bytes, id.First, id.Last, id.TCPFlags = uint32(r.packets), uint32(r.ipBytes), x.uptime(r.first), x.uptime(r.last), uint8(r.tcpBits)
	x.due = append(x.due, id)
}

func (x *netflowExporter) expire(over func(*flowRecord) bool) {
	maps.DeleteFunc(x.cache, func(id netflowRecord, r *flowRecord) bool {
		if !over(r) {
			return false
		}
		x.export(id, r)
		return true
	})
}

func (x *netflowExporter) flush(now time.Time) {
	if now.Sub(x.sweptAt) >= netflowSweep {
		x.sweptAt = now
		x.expire(func(r *flowRecord) bool {
			return now.Sub(r.last) >= netflowIdle || x.config.ActiveTimeout != 0 && now.Sub(r.first) >= x.config.ActiveTimeout
		})
	}
	for records := range slices.Chunk(x.due, (maxDatagram-netflowHeaderLen)/netflowRecordLen) {
		header := netflowHeader{
			Version: 5, Count: uint16(len(records)), Uptime: x.uptime(now), Seconds: uint32(now.Unix()), Nanos: uint32(now.Nanosecond()),
			Sequence: x.sequence, EngineType: x.config.EngineType, EngineID: x.config.EngineID,
		}
		datagram, _ := binary.Append(nil, binary.BigEndian, header) // both have a fixed size
		datagram, _ = binary.Append(datagram, binary.BigEndian, records)
		x.send(datagram, now)
		x.sequence += uint32(len(records))
	}
	x.due = nil
}

func (x *netflowExporter) close(now time.Time) {
	x.expire(func(*flowRecord) bool { return true })
	x.flush(now)
	x.hangUp()
}
