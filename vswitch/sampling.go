package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/sampling"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

const (
	sflowTable        = "sFlow"
	ipfixTable        = "IPFIX"
	netflowTable      = "NetFlow"
	collectorSetTable = "Flow_Sample_Collector_Set"
)

var (
	ipfixConfig       = keyedColumn{ipfixTable, "other_config"}
	keyInputSampling  = declare(ipfixConfig, "enable-input-sampling", boolean)
	keyOutputSampling = declare(ipfixConfig, "enable-output-sampling", boolean)
	keyTunnelSampling = declare(ipfixConfig, "enable-tunnel-sampling", boolean)
	keyNetFlowOneIn   = declare(bridgeConfig, "netflow-sampling", between(1, sampling.MaxNetFlowOneIn))
	keyVirtualID      = declare(ipfixConfig, "virtual_obs_id", func(text string) (string, error) {
		if len(text) > sampling.MaxVirtualID {
			return "", fmt.Errorf("use at most %d bytes", sampling.MaxVirtualID)
		}
		return text, nil
	})
)

func init() {
	moot(switchConfig, "a sampled packet that goes nowhere is always counted as dropped", "explicit-sampled-drops")
}

// The defaults of sampling's columns.
const (
	defaultOneIn       = 400
	defaultHeaderBytes = 128
	defaultPolling     = 30  // seconds
	defaultIPFIXGap    = 600 // likewise
	defaultActive      = 600 // likewise
)

// bridgeSampling is a bridge's part of sampling.
type bridgeSampling struct {
	sampled  bool
	pollGap  time.Duration // between sFlow's counters; zero for none
	polledAt time.Time
}

// followSampling marks the bridges for a change to an exporter's row. Those are rare, so it marks all.
func (s *Switch) followSampling(changes []ovsdb.Change) {
	due := false
	for _, c := range changes {
		switch c.Table() {
		case collectorSetTable:
			if s.collectorSets.add(c.UUID()); c.New == nil {
				delete(s.collectorSets, c.UUID())
			}
			fallthrough
		case sflowTable, ipfixTable, netflowTable:
			due = due || configures(c)
		}
	}
	if due {
		for name, b := range s.bridges {
			s.pending.bridges[name] = b
		}
	}
}

// columnReader reads an exporter's row, and gathers what it refuses.
type columnReader struct {
	row
	refused *error
}

func (r columnReader) refuse(err error) {
	*r.refused = errors.Join(*r.refused, fmt.Errorf("%s: %w", tableOf(r.row), err))
}

// number returns fallback for a column that is empty or out of range.
func (r columnReader) number(column string, low, high, fallback int64) int64 {
	n, present := r.Int(column)
	if present && (n < low || n > high) {
		r.refuse(fmt.Errorf("%s=%d is refused, and %d is used: use %d to %d", column, n, fallback, low, high))
	} else if present {
		return n
	}
	return fallback
}

func (r columnReader) seconds(column string, fallback int64) time.Duration {
	return time.Duration(r.number(column, 0, math.MaxInt32, fallback)) * time.Second
}

func (r columnReader) oneIn() uint32 {
	return uint32(r.number("sampling", 1, math.MaxUint32, defaultOneIn))
}

func (r columnReader) targets(defaultPort uint16) (targets []netip.AddrPort) {
	for _, text := range r.Texts("targets") {
		if target, err := sampling.ParseTarget(text, defaultPort); err != nil {
			r.refuse(err)
		} else if !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets
}

func (r columnReader) sflow() *sampling.SFlow {
	targets := r.targets(sampling.SFlowPort)
	if len(targets) == 0 {
		return nil
	}
	return &sampling.SFlow{
		Targets: targets, Agent: strings.TrimSpace(r.Text("agent")), OneIn: r.oneIn(),
		HeaderBytes: uint32(r.number("header", 14, sampling.MaxHeaderBytes, defaultHeaderBytes)),
	}
}

func (r columnReader) ipfix() *sampling.IPFIX {
	targets := r.targets(sampling.IPFIXPort)
	if len(targets) == 0 {
		return nil
	}
	return &sampling.IPFIX{
		Targets: targets, CacheTimeout: r.seconds("cache_active_timeout", 0), CacheFlows: min(integer(r.row, "cache_max_flows"), sampling.MaxCacheFlows),
		TemplateGap: r.seconds("template_interval", defaultIPFIXGap), StatisticsGap: r.seconds("stats_interval", defaultIPFIXGap),
		Tunnels: keyTunnelSampling.or(r.row, true), VirtualID: keyVirtualID.of(r.row),
		OneIn: r.oneIn(), Input: keyInputSampling.or(r.row, true), Output: keyOutputSampling.or(r.row, true),
		Domain: uint32(integer(r.row, "obs_domain_id")), Point: uint32(integer(r.row, "obs_point_id")),
	}
}

func (r columnReader) netflow(b *bridge) *sampling.NetFlow {
	targets := r.targets(sampling.NetFlowPort)
	if len(targets) == 0 {
		return nil
	}
	engine := func(column string) uint8 {
		return uint8(r.number(column, 0, math.MaxUint8, int64(uint8(xlate.StableID(b.name)))))
	}
	return &sampling.NetFlow{
		Targets: targets, OneIn: uint32(keyNetFlowOneIn.or(b.row, defaultOneIn)), EngineType: engine("engine_type"), EngineID: engine("engine_id"),
		MarkInterfaces: r.Bool("add_id_to_interface"),
		ActiveTimeout:  time.Duration(max(cmp.Or(r.number("active_timeout", -1, math.MaxInt32, 0), defaultActive), 0)) * time.Second,
	}
}

// configureSampling sets a bridge's exporters up, and returns where its packets must be sampled.
func (s *Switch) configureSampling(b *bridge) (points xlate.Sampling, refused error) {
	reader := func(r row, column string) columnReader { return columnReader{s.snapshot.follow(r, column), &refused} }
	config := sampling.Config{SFlow: reader(b.row, "sflow").sflow(), IPFIX: reader(b.row, "ipfix").ipfix(), NetFlow: reader(b.row, "netflow").netflow(b)}
	for id := range s.collectorSets {
		set := s.snapshot.rows[id]
		if !slices.Contains(references(set, "bridge"), idOf(b.row)) {
			continue
		}
		if ipfix := reader(set, "ipfix").ipfix(); ipfix != nil {
			if config.Sets == nil {
				config.Sets = map[uint32]*sampling.IPFIX{}
			}
			config.Sets[uint32(integer(set, "id"))] = ipfix
		}
	}
	if b.sampled, b.pollGap = config.SFlow != nil || config.IPFIX != nil || config.NetFlow != nil || config.Sets != nil, 0; config.SFlow != nil {
		b.pollGap = reader(b.row, "sflow").seconds("polling", defaultPolling)
	}
	s.Samples.Configure(b.name, config)
	return config.Points(), refused
}

// sampledPort names an interface to collectors. One that the kernel does not know gets an index from its name, far above the kernel's.
func (i *iface) sampledPort() sampling.Port {
	const upperHalf = (sampling.MaxIfIndex + 1) / 2
	return sampling.Port{Name: i.name, IfIndex: cmp.Or(uint32(i.status.IfIndex), upperHalf+xlate.StableID(i.name)%upperHalf)}
}

// nameSampledPorts follows the pending changes to sampled bridges and their interfaces.
func (s *Switch) nameSampledPorts() {
	changed := set[*bridge]{}
	for _, b := range s.pending.bridges {
		changed.add(b)
	}
	for _, i := range s.pending.interfaces {
		changed.add(i.owner)
	}
	maps.DeleteFunc(changed, func(b *bridge, _ struct{}) bool { return !b.sampled })
	for b := range changed {
		ports := make(map[uint32]sampling.Port, len(b.interfaces))
		for _, i := range b.interfaces {
			if i.ofport != 0 {
				ports[uint32(openflow.Port16(i.ofport))] = i.sampledPort()
			}
		}
		s.Samples.SetPorts(b.name, ports)
	}
	if len(changed) > 0 {
		s.Samples.Flush() // a new rate must hold by the time that cur_cfg moves
	}
}

// pollCounters sends sFlow's counters when they are due.
func (s *Switch) pollCounters(b *bridge, now time.Time) {
	if b.pollGap == 0 || now.Sub(b.polledAt) < b.pollGap {
		return
	}
	b.polledAt = now
	var ports []sampling.PortCounters
	for _, i := range b.interfaces {
		if i.ofport != 0 {
			ports = append(ports, i.sampledCounters(b.openflow.PortCounters(i.ofport)))
		}
	}
	s.Samples.SendCounters(b.name, b.datapathID, ports)
}

func (i *iface) sampledCounters(c ofproto.PortCounters) sampling.PortCounters {
	return sampling.PortCounters{
		Port: i.sampledPort(), AdminUp: i.status.AdminUp, LinkUp: i.status.LinkUp, FullDuplex: i.status.FullDuplex, Speed: i.status.Speed,
		PortStats: openflow.PortStats{
			Port:      openflow.Port16(i.ofport),
			RxPackets: c.RxPackets, RxBytes: c.RxBytes, RxDropped: c.RxDropped, RxErrors: c.RxErrors,
			TxPackets: c.TxPackets, TxBytes: c.TxBytes, TxDropped: c.TxDropped, TxErrors: c.TxErrors,
		},
	}
}

// describeSampling adds the problems of a bridge's exporters to its status.
func (s *Switch) describeSampling(b *bridge, status map[string]string) {
	if !b.sampled {
		return
	}
	exporters, _ := s.Samples.Status()
	for _, x := range exporters {
		if x.Bridge == b.name && x.Problem != "" {
			status[x.Name+"_error"] = x.Problem
		}
	}
}

func (s *Switch) examineSampling(r *doctor.Report) {
	exporters, _ := s.Samples.Status()
	for _, x := range exporters {
		if x.Problem != "" {
			r.Add(doctor.Problem, doctor.Command("ip", "route", "get", x.Targets[0].Addr().String())+"  # and check that the collector listens",
				"Bridge %q: the samples of %s are lost: %s", x.Bridge, x.Name, x.Problem)
		}
	}
}
