// Package sampling takes the packets that the forwarder samples to sFlow, IPFIX and NetFlow collectors.
//
// It shares nothing with the slow path, and never waits for a collector: what cannot
// be sent at once is counted and lost. An Exporter is safe for concurrent use.
package sampling

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Source is the forwarder's side. See forwarder.Samples.
type Source interface {
	Read(rate uint32, visit func(*datapath.SampleMessage, []byte)) (lost uint64)
}

// Config is the sampling of one bridge. The zero value is none.
type Config struct {
	SFlow   *SFlow
	IPFIX   *IPFIX
	NetFlow *NetFlow
	// Sets are the collector sets that sample actions name.
	Sets map[uint32]*IPFIX
}

// Points returns where translations must sample.
func (c Config) Points() (points xlate.Sampling) {
	if c.SFlow != nil {
		points.SFlow, points.SFlowBytes = c.SFlow.OneIn, c.SFlow.HeaderBytes
	}
	if c.IPFIX != nil && c.IPFIX.Input {
		points.IPFIXInput = c.IPFIX.OneIn
	}
	if c.IPFIX != nil && c.IPFIX.Output {
		points.IPFIXOutput = c.IPFIX.OneIn
	}
	if c.NetFlow != nil {
		points.NetFlow = c.NetFlow.OneIn
	}
	points.Sets = slices.Sorted(maps.Keys(c.Sets))
	return points
}

// Port is what collectors know an OpenFlow port by.
type Port struct {
	Name    string
	IfIndex uint32
}

// Exporter serves all bridges.
type Exporter struct {
	source  Source
	changed chan struct{}

	mu      sync.Mutex
	bridges map[uint32]*bridge // those that have an exporter, by datapath.SamplePoint.Bridge
	rate    uint32
	lost    uint64
	parser  parser
}

type bridge struct {
	name    string
	config  Config
	ports   map[uint32]Port
	sflow   *sflowAgent
	ipfix   *ipfixExporter
	netflow *netflowExporter
	sets    map[uint32]*ipfixExporter
}

// agent is an exporter of any protocol.
type agent interface {
	// flush sends what has gathered, and what is due.
	flush(now time.Time)
	close(now time.Time)
	status() Status
}

func (b *bridge) agents() (all []agent) {
	if b.sflow != nil {
		all = append(all, b.sflow)
	}
	if b.ipfix != nil {
		all = append(all, b.ipfix)
	}
	if b.netflow != nil {
		all = append(all, b.netflow)
	}
	for _, id := range slices.Sorted(maps.Keys(b.sets)) {
		all = append(all, b.sets[id])
	}
	return all
}

// New returns an exporter with no bridges. Call Run.
func New(source Source) *Exporter {
	return &Exporter{source: source, changed: make(chan struct{}, 1), bridges: map[uint32]*bridge{}}
}

// Configure changes the sampling of a bridge. An exporter whose settings stay goes on as it was.
func (e *Exporter) Configure(name string, config Config) {
	e.mu.Lock()
	defer e.mu.Unlock()
	id, now := xlate.StableID(name), time.Now()
	old := cmp.Or(e.bridges[id], new(bridge))
	if reflect.DeepEqual(old.config, config) {
		return
	}
	if e.bridges[id] != nil {
		e.collect(now) // by the settings under which they were taken
	}
	b := &bridge{name: name, config: config, ports: old.ports, sflow: old.sflow, sets: map[uint32]*ipfixExporter{}}
	if !reflect.DeepEqual(old.config.SFlow, config.SFlow) {
		b.sflow = newSFlowAgent(config.SFlow, id, now)
	}
	b.ipfix, b.netflow = old.ipfix.keptFor(config.IPFIX, "ipfix"), old.netflow.keptFor(config.NetFlow, now)
	for set, wanted := range config.Sets {
		b.sets[set] = old.sets[set].keptFor(wanted, setName(set))
	}
	kept := b.agents()
	for _, a := range old.agents() {
		if !slices.Contains(kept, a) {
			a.close(now)
		}
	}
	if e.bridges[id] = b; len(kept) == 0 {
		delete(e.bridges, id)
	}
	e.chooseRate()
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// chooseRate finds the highest rate that any bridge is sampled at.
func (e *Exporter) chooseRate() {
	e.rate = 0
	for _, b := range e.bridges {
		points := b.config.Points()
		for _, rate := range []uint32{points.SFlow, points.IPFIXInput, points.IPFIXOutput, points.NetFlow} {
			if rate != 0 {
				e.rate = min(rate, cmp.Or(e.rate, rate))
			}
		}
	}
}

// SetPorts names the ports of a bridge that has an exporter, by their OpenFlow numbers. It keeps the map.
func (e *Exporter) SetPorts(name string, ports map[uint32]Port) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if b := e.bridges[xlate.StableID(name)]; b != nil {
		b.ports = ports
	}
}

// Flush exports the samples so far, and puts a new rate in force. It reports whether any bridge has an exporter.
func (e *Exporter) Flush() (active bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.collect(time.Now())
	return len(e.bridges) > 0
}

// pollGap is short enough for a worker's ring to take half a million samples a second.
const pollGap = 10 * time.Millisecond

// Run exports until ctx ends, and then sends what is cached. It sleeps while nothing is sampled.
func (e *Exporter) Run(ctx context.Context) {
	for ctx.Err() == nil {
		var poll <-chan time.Time
		if e.Flush() {
			poll = time.After(pollGap)
		}
		select {
		case <-ctx.Done():
		case <-e.changed:
		case <-poll:
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.bridges {
		for _, a := range b.agents() {
			a.close(time.Now())
		}
	}
	clear(e.bridges)
}

func (e *Exporter) collect(now time.Time) {
	e.lost += e.source.Read(e.rate, func(m *datapath.SampleMessage, frame []byte) {
		switch b := e.bridges[m.Bridge]; {
		case b == nil:
		case m.Purpose == datapath.ForSFlow && b.sflow != nil:
			b.sflow.sample(e.parser.parse(m, frame, b.ports), uint32(e.lost), now)
		case m.Purpose == datapath.ForIPFIX && b.ipfix != nil:
			b.ipfix.sample(e.parser.parse(m, frame, b.ports), now)
		case m.Purpose == datapath.ForNetFlow && b.netflow != nil:
			b.netflow.sample(e.parser.parse(m, frame, b.ports), now)
		case m.Purpose == datapath.ForCollectorSet && b.sets[m.Collector] != nil:
			b.sets[m.Collector].sample(e.parser.parse(m, frame, b.ports), now)
		}
	})
	for _, b := range e.bridges {
		for _, a := range b.agents() {
			a.flush(now)
		}
	}
}

// Status describes one exporter of a bridge.
type Status struct {
	Bridge string
	// Name is "sflow", "ipfix", "netflow", or "set" and the ID of a collector set.
	Name    string
	Targets []netip.AddrPort
	Samples uint64
	// Each datagram counts once for each target, as sent or as failed.
	Sent, Failed uint64
	// Problem is why a target did not get a datagram lately, or empty.
	Problem string
}

// Status describes every exporter, and counts the samples that the forwarder had no room for.
func (e *Exporter) Status() (all []Status, lost uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.bridges {
		for _, a := range b.agents() {
			status := a.status()
			status.Bridge = b.name
			all = append(all, status)
		}
	}
	slices.SortStableFunc(all, func(a, b Status) int { return cmp.Compare(a.Bridge, b.Bridge) })
	return all, e.lost
}
