package sampling

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// IPFIX holds the settings of an IPFIX exporter (RFC 7011).
type IPFIX struct {
	Targets []netip.AddrPort
	// Samples of one flow add up for CacheTimeout, in at most CacheFlows flows. If either is zero, each is sent at once.
	CacheTimeout time.Duration
	CacheFlows   int

	TemplateGap, StatisticsGap time.Duration
	Tunnels                    bool
	VirtualID                  string

	// These are for a whole bridge.
	OneIn         uint32
	Input, Output bool
	Domain, Point uint32
}

// Limits of an IPFIX exporter.
const (
	MaxCacheFlows = 1 << 20
	MaxVirtualID  = 254
	// maxDomains bounds the observation domains that are remembered. Packets may choose them.
	maxDomains = 1 << 14
)

type ipfixExporter struct {
	config *IPFIX
	collectors
	stats openflow.IPFIXStats
	// Of all domains together, for the statistics.
	messages, records, octets uint64
	statisticsAt              time.Time

	cache  map[flowID]*flowRecord
	oldest []*flowRecord // the cache, in order of age

	domains   map[uint32]*domain
	unsent    []*domain
	templates map[uint16][]byte // their specifiers
	builder   builder
}

type flowID struct {
	domain   uint32
	template uint16
	fields   string
}

type flowRecord struct {
	flowID
	first, last                    time.Time
	packets, frameBytes, ipBytes   uint64
	dropped, droppedBytes, tcpBits uint64
}

// domain is an observation domain. Each has its own messages and templates.
type domain struct {
	id, sequence uint32
	announced    map[uint16]announcement
	message      []byte // being filled
	set          int    // where its last set begins
	records      uint32 // of data in it
}

// announcement is when a template was sent, and how many datagrams had failed by then.
type announcement struct {
	at     time.Time
	failed uint64
}

func setName(id uint32) string { return fmt.Sprint("set", id) }

// keptFor returns the exporter, which may be nil, if it has those settings, and else a new one or nil.
func (x *ipfixExporter) keptFor(config *IPFIX, name string) *ipfixExporter {
	switch {
	case config == nil:
		return nil
	case x != nil && reflect.DeepEqual(x.config, config):
		return x
	}
	return &ipfixExporter{
		config: config, collectors: newCollectors(name, config.Targets), statisticsAt: time.Now().Add(config.StatisticsGap),
		cache: map[flowID]*flowRecord{}, domains: map[uint32]*domain{}, templates: map[uint16][]byte{},
	}
}

// weight is how many packets a sample stands for. A fraction is rounded at random, so that totals come out right.
func weight(s *sampled) uint64 {
	if s.OneIn != 0 {
		return uint64(s.OneIn)
	}
	return uint64((datapath.Certain + rand.Uint32N(s.Chance)) / s.Chance)
}

// The reasons why a flow's record is sent.
const (
	endActiveTimeout = 2
	endForced        = 4
	endNoResources   = 5
)

func (x *ipfixExporter) sample(s *sampled, now time.Time) {
	domain, point := s.Domain, s.Point
	if s.Purpose == datapath.ForIPFIX {
		domain, point = x.config.Domain, x.config.Point
	}
	b := &x.builder
	b.describe(s, domain, point, x.config)
	x.count(b.shape)
	id := flowID{domain, b.template(), string(b.data)}
	r := x.cache[id]
	if r == nil {
		r = &flowRecord{flowID: id, first: now}
		if x.stats.TotalFlows++; x.templates[id.template] == nil {
			b.counters(r, 0)
			x.templates[id.template] = b.specifiers()
		}
	}
	fresh := r.packets == 0
	r.add(s, now)
	switch {
	case x.config.CacheTimeout == 0 || x.config.CacheFlows == 0:
		x.export(r, endForced, now)
	case fresh:
		if len(x.oldest) >= x.config.CacheFlows {
			x.expireOldest(endNoResources, now)
		}
		x.cache[id], x.oldest = r, append(x.oldest, r)
	}
}

func (x *ipfixExporter) count(s shape) {
	x.Samples++
	if x.stats.Packets++; s&hasIPv4 != 0 {
		x.stats.IPv4Packets++
	} else if s&hasIPv6 != 0 {
		x.stats.IPv6Packets++
	}
}

func (r *flowRecord) add(s *sampled, now time.Time) {
	n := weight(s)
	packets, ipBytes := n*uint64(s.WireFrames), n*s.ipBytes()
	r.packets, r.frameBytes, r.ipBytes = r.packets+packets, r.frameBytes+n*uint64(s.WireBytes), r.ipBytes+ipBytes
	if s.Purpose == datapath.ForIPFIX && s.Outputs == 0 && !s.GoesOn {
		r.dropped, r.droppedBytes = r.dropped+packets, r.droppedBytes+ipBytes
	}
	r.tcpBits, r.last = r.tcpBits|uint64(s.key.TCPFlags.Get()), now
}

func (x *ipfixExporter) expireOldest(reason uint8, now time.Time) {
	r := x.oldest[0]
	x.oldest[0], x.oldest = nil, x.oldest[1:]
	delete(x.cache, r.flowID)
	x.export(r, reason, now)
}

// The IDs of sets.
const (
	templateSet        = 2
	optionsTemplateSet = 3
	statisticsTemplate = 256
	firstFlowTemplate  = 257
)

func (x *ipfixExporter) export(r *flowRecord, reason uint8, now time.Time) {
	b := &x.builder
	b.reset(shape(r.template - firstFlowTemplate))
	b.data = append(b.data, r.fields...)
	b.counters(r, reason)
	x.put(r.domain, templateSet, r.template, b.data, now)
	x.records++
}

// put adds a data record to a domain's message, behind its template if that is due.
func (x *ipfixExporter) put(domainID uint32, templateKind, template uint16, record []byte, now time.Time) {
	d := x.domain(domainID, now)
	// After a failure it is sent again, so a collector that starts late need not wait for it.
	if last := d.announced[template]; last.failed != x.Failed || now.Sub(last.at) >= x.config.TemplateGap {
		d.announced[template] = announcement{now, x.Failed}
		x.append(d, templateKind, append(binary.BigEndian.AppendUint16(nil, template), x.templates[template]...), now)
	}
	x.append(d, template, record, now)
	d.records++
}

func (x *ipfixExporter) domain(id uint32, now time.Time) *domain {
	if x.domains[id] == nil {
		if len(x.domains) == maxDomains {
			x.sendAll(now)
			clear(x.domains)
		}
		x.domains[id] = &domain{id: id, announced: map[uint16]announcement{}}
	}
	return x.domains[id]
}

const messageHeaderLen, setHeaderLen = 16, 4

func (x *ipfixExporter) append(d *domain, set uint16, record []byte, now time.Time) {
	if len(d.message) == 0 {
		x.unsent = append(x.unsent, d)
	} else if len(d.message)+setHeaderLen+len(record) > maxDatagram {
		x.sendMessage(d, now)
	}
	if len(d.message) == 0 {
		d.message, d.set = append(d.message, make([]byte, messageHeaderLen)...), 0
	}
	if d.set == 0 || binary.BigEndian.Uint16(d.message[d.set:]) != set {
		d.set = len(d.message)
		d.message = binary.BigEndian.AppendUint32(d.message, uint32(set)<<16)
	}
	d.message = append(d.message, record...)
	binary.BigEndian.PutUint16(d.message[d.set+2:], uint16(len(d.message)-d.set))
}

func (x *ipfixExporter) sendMessage(d *domain, now time.Time) {
	const version = 10
	for i, word := range []uint32{version<<16 | uint32(len(d.message)), uint32(now.Unix()), d.sequence, d.id} {
		binary.BigEndian.PutUint32(d.message[4*i:], word)
	}
	x.send(d.message, now)
	x.messages, x.octets = x.messages+1, x.octets+uint64(len(d.message))
	d.sequence, d.records, d.message = d.sequence+d.records, 0, d.message[:0]
}

func (x *ipfixExporter) sendAll(now time.Time) {
	for _, d := range x.unsent {
		x.sendMessage(d, now)
		d.message = nil // most domains are idle
	}
	x.unsent = x.unsent[:0]
}

func (x *ipfixExporter) flush(now time.Time) {
	for len(x.oldest) > 0 && now.Sub(x.oldest[0].first) >= x.config.CacheTimeout {
		x.expireOldest(endActiveTimeout, now)
	}
	if !now.Before(x.statisticsAt) {
		x.statisticsAt = now.Add(x.config.StatisticsGap)
		x.exportStatistics(now)
	}
	x.sendAll(now)
}

func (x *ipfixExporter) close(now time.Time) {
	for len(x.oldest) > 0 {
		x.expireOldest(endForced, now)
	}
	x.sendAll(now)
	x.hangUp()
}

// exportStatistics reports on the exporting process, as section 4.3 of the RFC has it.
func (x *ipfixExporter) exportStatistics(now time.Time) {
	b := &x.builder
	b.reset(0)
	b.number(exportingProcessID, 4, uint64(xlate.StableID(x.Name)))
	b.number(exportedMessageTotalCount, 8, x.messages)
	b.number(exportedFlowRecordTotalCount, 8, x.records)
	b.number(exportedOctetTotalCount, 8, x.octets)
	const scopeFields = 1
	x.templates[statisticsTemplate] = slices.Insert(b.specifiers(), 2, 0, scopeFields)
	x.put(x.config.Domain, optionsTemplateSet, statisticsTemplate, b.data, now)
}

// IPFIXStats returns the counters of a bridge's own exporter, or of its collector sets.
func (e *Exporter) IPFIXStats(name string, ofSets bool) (all []openflow.IPFIXStats) {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.bridges[xlate.StableID(name)]
	if b == nil {
		return nil
	}
	add := func(x *ipfixExporter, id uint32) {
		stats := x.stats
		stats.Set, stats.CurrentFlows, stats.Sent, stats.Failed = id, uint64(len(x.cache)), x.Sent, x.Failed
		all = append(all, stats)
	}
	if ofSets {
		for _, id := range slices.Sorted(maps.Keys(b.sets)) {
			add(b.sets[id], id)
		}
	} else if b.ipfix != nil {
		add(b.ipfix, math.MaxUint32)
	}
	return all
}
