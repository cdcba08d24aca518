package bridge

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/restart"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Recover goes on where the last control process stopped, if that left a journal. Until
// then the switch leaves the forwarder as it is: it installs nothing and sends no frames.
func (s *Switch) Recover() {
	defer s.completeUpgrade()
	await := s.inheritance
	if await == nil {
		return
	}
	var in *restart.Inheritance
	s.inheritance = nil
	s.Unlocked(func() { in = await() })
	defer s.Open()
	if s.Recovering = false; in == nil {
		s.Keeper.StartAfresh()
		s.openLinks()
		return
	}
	for _, b := range s.Bridges {
		b.restoreTables(in)
	}
	s.inheritMeters()
	s.Keeper.RestoreSections(in, "", s.Log)
	for _, b := range s.Bridges {
		// A section that cannot be read stays as it is, for RestoreSections to report.
		if links, err := amendLinks(in.Sections[b.Name][restart.LinksSection], in.Amendments[b.Name]); err == nil {
			in.SetSection(b.Name, restart.LinksSection, links)
		}
		s.Keeper.RestoreSections(in, b.Name, b.Log)
		if !in.Unloaded(b.Tables) {
			b.configureAllTables()
		}
	}
	s.loadLargeTables(in)
	s.Keeper.CreditAccounts(in)
	flows := 0
	for _, b := range s.Bridges {
		b.takeCounters(in)
		flows += b.Tables.Len()
	}
	s.openLinks()
	if s.inheritMegaflows(in) {
		for _, b := range s.Bridges {
			b.takeCounters(in)
		}
		s.Keeper.Start()
	}
	stats := s.Cache.Stats()
	s.Log.Info("recovered from the journal", zap.Int("flows", flows), zap.Int("megaflows", stats.Flows), zap.Uint64("replaced", stats.Replaced))
}

// inheritMegaflows reports whether the inheritance has been credited with more than the journal now has.
func (s *Switch) inheritMegaflows(in *restart.Inheritance) bool {
	if upgrade := s.Keeper.Forwarder.Succession(); upgrade != nil {
		return s.Keeper.Succeed(upgrade, in) == nil
	}
	s.Keeper.InheritMegaflows(in)
	s.Sync() // outdated megaflows have counted on until now
	return s.Keeper.CreditAccounts(in)
}

// completeUpgrade is for a new forwarder that no journal could warm.
func (s *Switch) completeUpgrade() {
	if forwarder := s.Keeper.Forwarder; forwarder != nil && forwarder.Succession() != nil {
		_, _ = forwarder.Succession().Complete() // an upgrade that fails does not return
	}
}

func (s *Switch) loadLargeTables(in *restart.Inheritance) {
	large := slices.DeleteFunc(s.SortedBridges(), func(b *Bridge) bool { return !in.Unloaded(b.Tables) })
	err := s.Keeper.LoadRest(in)
	for _, b := range large {
		if b.configureAllTables(); err != nil {
			b.Log.Warn("cannot recover the flow tables; controllers must fill them again", zap.Error(err))
			b.Flush()
		}
	}
}

func (b *Bridge) configureAllTables() {
	for id := range uint8(table.NumTables) {
		_ = b.configureTable(id) // Configure has reported what is wrong with the database's part
	}
}

func (b *Bridge) restoreTables(in *restart.Inheritance) {
	set := in.Sets[b.Name]
	if set == nil {
		return
	}
	b.Pipeline.Inherit(set)
	b.Tables = set
}

// takeCounters moves what has been credited to the journal's ports and mirrors over to the bridge's.
func (b *Bridge) takeCounters(in *restart.Inheritance) {
	move := func(to, from *openflow.Counter) {
		*to, *from = openflow.Counter{Packets: to.Packets + from.Packets, Bytes: to.Bytes + from.Bytes}, openflow.Counter{}
	}
	for _, p := range b.Ports {
		if saved, ok := in.Ports[[2]string{b.Name, p.Config.Name}]; ok {
			p.created = saved.Created
			move((*openflow.Counter)(&p.Pipeline.Rx), saved.Rx)
			move((*openflow.Counter)(&p.Pipeline.Tx), saved.Tx)
		}
	}
	for _, m := range b.Pipeline.Normal.Mirrors() {
		if saved := in.Mirrors[[2]string{b.Name, m.ID}]; saved != nil {
			move((*openflow.Counter)(&m.Copied), saved)
		}
	}
}

// inheritMeters lets the forwarder keep its meters, with their buckets and counters.
func (s *Switch) inheritMeters() {
	var used []datapath.MeterID
	for _, b := range s.Bridges {
		for _, m := range b.Tables.Meters {
			config, err := datapathMeter(&m.MeterConfig)
			if err = errors.Join(err, s.Options.Restartable.InheritMeter(m.Datapath, config)); err != nil {
				b.Log.Error("cannot recover a meter", zap.Uint32("meter", m.ID), zap.Error(err))
			}
			used = append(used, m.Datapath)
		}
	}
	slices.Sort(used)
	for _, id := range used {
		for ; s.meterIDs.next < id; s.meterIDs.next++ {
			s.meterIDs.free = append(s.meterIDs.free, s.meterIDs.next)
		}
		s.meterIDs.next = id + 1
	}
}
