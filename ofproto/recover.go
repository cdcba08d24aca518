package ofproto

import (
	"errors"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// inheritance is what the journal of an earlier control process says. While the
// switch holds one, it leaves the forwarder as it is: it takes no misses, sends no
// frames and serves no controller.
type inheritance struct {
	sets       map[string]*table.Set
	sections   map[string]map[string][]byte    // by bridge, or "" for the switch, and then by name
	ports      map[[2]string]inheritedPort     // by bridge and name
	mirrors    map[[2]string]*openflow.Counter // by bridge and ID
	amendments map[string][][]byte             // to linksSection, by bridge
	recorded   megaflow.Recorded
	replay     *table.Replay
}

type inheritedPort struct {
	created time.Time
	rx, tx  *openflow.Counter
}

func readJournal(path string) (*inheritance, error) {
	d, err := journal.Read(path)
	if err != nil {
		return nil, err
	}
	p := table.NewReplay(d)
	in := &inheritance{
		sets: p.Sets, sections: map[string]map[string][]byte{}, ports: map[[2]string]inheritedPort{},
		mirrors: map[[2]string]*openflow.Counter{}, amendments: map[string][][]byte{}, replay: p, recorded: megaflow.NewRecorded(),
	}
	for kind := range p.Records() {
		switch kind {
		case journal.KindRecorded, journal.KindAccounts, journal.KindStateID:
			in.recorded.Read(p, kind)
		case journal.KindSection:
			bridge, name := string(p.Bytes()), string(p.Bytes())
			if in.setSection(bridge, name, p.Marshalled()); name == linksSection {
				delete(in.amendments, bridge)
			}
		case journal.KindLinks:
			bridge := string(p.Bytes())
			in.amendments[bridge] = append(in.amendments[bridge], p.Marshalled())
		case journal.KindPort:
			created, name := time.Unix(0, int64(p.Uint())), [2]string{string(p.Bytes()), string(p.Bytes())}
			in.ports[name] = inheritedPort{created, p.Counter(), p.Counter()}
		case journal.KindMirror:
			name := [2]string{string(p.Bytes()), string(p.Bytes())}
			in.mirrors[name] = p.Counter()
		case journal.KindNoBridge:
			name := string(p.Bytes())
			delete(in.sets, name)
			delete(in.sections, name)
			delete(in.amendments, name)
		default:
			p.Record(kind)
		}
	}
	return in, p.Err()
}

func (in *inheritance) setSection(bridge, name string, encoded []byte) {
	if in.sections[bridge] == nil {
		in.sections[bridge] = map[string][]byte{}
	}
	in.sections[bridge][name] = encoded
}

// inherit reads the journal, if there is one, and else starts afresh.
func (s *Switch) inherit() {
	s.recovered, s.closing = make(chan struct{}), make(chan struct{})
	legacy := s.options.Legacy
	if legacy == nil {
		close(s.recovered)
		return
	}
	legacy.BeforeFlush(s.commitJournal)
	in, err := readJournal(s.journalPath())
	switch {
	case err == nil:
		s.inheritance = in
		return
	case errors.Is(err, journal.ErrForeign):
		s.log.Info("starting with empty flow tables", zap.Error(err))
	case !errors.Is(err, os.ErrNotExist):
		s.log.Warn("cannot recover the flow tables; controllers must fill them again", zap.Error(err))
	}
	var orphans []datapath.FlowID
	for m := range legacy.Inherit() {
		s.flows.Remove(m.ID)
		orphans = append(orphans, m.ID)
	}
	s.flows.Sync()
	for _, id := range orphans {
		s.flows.Release(id)
	}
	s.startJournal()
	close(s.recovered)
}

// Recover goes on where the last control process stopped, if that left a journal.
// It must be called once the stored configuration has been applied.
func (s *Switch) Recover() {
	s.lock()
	defer s.unlock()
	in := s.inheritance
	if in == nil {
		return
	}
	s.inheritance = nil
	defer close(s.recovered)
	in.recorded.CreditAccounts(in.replay, s.options.Legacy, s.now())
	flows := 0
	for _, b := range s.bridges {
		b.restoreTables(in)
		flows += b.tables.Len()
	}
	s.inheritMeters()
	// These may send frames, so the tables come first.
	restoreSections(s, s.log, in.sections[""], new(switchSections())[:])
	for _, b := range s.bridges {
		// A section that cannot be read stays as it is, for restoreSections to report.
		if links, err := amendLinks(in.sections[b.name][linksSection], in.amendments[b.name]); err == nil {
			in.setSection(b.name, linksSection, links)
		}
		restoreSections(b, b.log, in.sections[b.name], new(bridgeSections())[:])
		for id := range uint8(table.NumTables) {
			_ = b.configureTable(id) // Configure has reported what is wrong with the database's part
		}
	}
	s.cache.CatchUp(s.now()) // so that no change so far counts against the inherited megaflows
	s.cache.Inherit(s.options.Legacy.Inherit(), in.recorded, s.now())
	s.startJournal()
	// Outdated megaflows have counted on until now.
	if s.cache.Sync(s.now()); in.recorded.CreditAccounts(in.replay, s.options.Legacy, s.now()) {
		for _, b := range s.bridges {
			b.takeCounters(in)
		}
		s.startJournal()
	}
	stats := s.cache.Stats()
	s.log.Info("recovered from the journal", zap.Int("flows", flows), zap.Int("megaflows", stats.Flows), zap.Uint64("replaced", stats.Replaced))
}

func restoreSections[Owner any](owner Owner, log *zap.Logger, saved map[string][]byte, sections []section[Owner]) {
	for _, c := range sections {
		if encoded := saved[c.name]; encoded == nil {
			continue
		} else if err := c.restore(owner, encoded); err != nil {
			log.Warn("cannot recover a part of the journal", zap.String("part", c.name), zap.Error(err))
		}
	}
}

func (b *Bridge) restoreTables(in *inheritance) {
	set := in.sets[b.name]
	if set == nil {
		return
	}
	b.tables, b.pipeline.Set = set, set
	b.takeCounters(in)
}

// takeCounters moves what has been credited to the journal's ports and mirrors over to the bridge's.
func (b *Bridge) takeCounters(in *inheritance) {
	move := func(to, from *openflow.Counter) {
		*to, *from = openflow.Counter{Packets: to.Packets + from.Packets, Bytes: to.Bytes + from.Bytes}, openflow.Counter{}
	}
	for _, p := range b.ports {
		if saved, ok := in.ports[[2]string{b.name, p.config.Name}]; ok {
			p.created = saved.created
			move((*openflow.Counter)(&p.pipeline.Rx), saved.rx)
			move((*openflow.Counter)(&p.pipeline.Tx), saved.tx)
		}
	}
	for _, m := range b.pipeline.Normal.Mirrors() {
		if saved := in.mirrors[[2]string{b.name, m.ID}]; saved != nil {
			move((*openflow.Counter)(&m.Copied), saved)
		}
	}
}

// inheritMeters lets the forwarder keep its meters, with their buckets and counters.
func (s *Switch) inheritMeters() {
	var used []datapath.MeterID
	for _, b := range s.bridges {
		for _, m := range b.tables.Meters {
			config, err := datapathMeter(&m.MeterConfig)
			if err = errors.Join(err, s.options.Legacy.InheritMeter(m.Datapath, config)); err != nil {
				b.log.Error("cannot recover a meter", zap.Uint32("meter", m.ID), zap.Error(err))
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

// awaitRecovery reports false if the switch is closed first.
func (s *Switch) awaitRecovery() bool {
	select {
	case <-s.recovered:
		return true
	case <-s.closing:
		return false
	}
}
