package megaflow

import (
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

func (l *listFlows) inherit() iter.Seq[datapath.Megaflow] {
	return func(yield func(datapath.Megaflow) bool) {
		for id, f := range l.flows {
			if f == nil || !f.live {
				l.flows[id] = nil
				continue
			}
			m := datapath.Megaflow{ID: datapath.FlowID(id), Key: new(flow.Key), Mask: new(flow.Key)}
			copy(m.Key.Words()[:], f.sample[:])
			for _, term := range f.terms {
				m.Key.Words()[term.Word], m.Mask.Words()[term.Word] = m.Key.Words()[term.Word]|term.Value, term.Mask
			}
			if !yield(m) {
				return
			}
		}
	}
}

func (l *listFlows) Serial(id datapath.FlowID) uint32 { return uint32(id) }

func (l *listFlows) CountersOf(id datapath.FlowID, _ uint32) datapath.Counters {
	if l.flows[id] == nil { // it was removed, and inherit has given up its ID
		return datapath.Counters{}
	}
	return l.Counters(id)
}

// countStragglers gives each removed megaflow a packet that met it just before it went.
func (l *listFlows) countStragglers() {
	for _, f := range l.flows {
		if f != nil && !f.live {
			f.counters.Add(datapath.Counters{Packets: 1, Bytes: 80})
		}
	}
}

func (r *rig) startJournal(path string) {
	file, err := journal.Replace(path, func(f *journal.File) {
		j := &table.Journal{File: f}
		j.Snapshot("br0", r.bridge.Set)
		r.SetJournal(j, r.list)
	})
	r.must(err)
	r.t.Cleanup(file.Close)
}

// successor returns the rig of a process that has only the journal and the forwarder.
// That goes on meanwhile, with the megaflows that it had.
func (r *rig) successor(path string, meanwhile func()) *rig {
	d, err := journal.Read(path)
	r.must(err)
	replay, recorded := table.NewReplay(d), NewRecorded()
	for kind := range replay.Records() {
		switch kind {
		case journal.KindRecorded, journal.KindAccounts, journal.KindStateID:
			recorded.Read(replay, kind)
		case journal.KindResident, journal.KindClass, journal.KindSlot:
			recorded.Residents.Read(replay, kind)
		default:
			replay.Record(kind)
		}
	}
	r.must(replay.Err())
	recorded.CreditAccounts(replay, r.list.CountersOf, r.now)
	next := newRigOn(r.t, r.list)
	next.now, next.bridge.Set = r.now, replay.Sets["br0"]
	next.Inherit(r.list.inherit(), recorded, next.now)
	meanwhile()
	recorded.CreditAccounts(replay, r.list.CountersOf, r.now)
	return next
}

// contents describes the tables and groups, with their counters.
func (r *rig) contents() (lines []string) {
	set, stats := r.bridge.Set, openflow.FlowStats{Match: new(flow.Match)}
	for rule := range set.Select(openflow.AllFlows()) {
		rule.Describe(&stats, r.now)
		lines = append(lines, fmt.Sprint(openflow.Syntax{}.FormatFlow(&stats), stats.Packets, stats.Bytes, stats.Duration))
	}
	for _, g := range set.Groups {
		lines = append(lines, fmt.Sprint(set.GroupStats(g, r.now)))
	}
	for id := range 5 {
		lines = append(lines, fmt.Sprint(id, set.Tables[id].Lookups, set.Tables[id].Matches))
	}
	slices.Sort(lines)
	return lines
}

func TestSuccessorHasTheSameFlowsCountersAndMegaflows(t *testing.T) {
	var inherited, replaced uint64
	for seed := range uint64(12) {
		source, r, path := flowtest.New(seed), newRig(t), filepath.Join(t.TempDir(), "journal")
		r.startJournal(path)
		for id := 1; id <= flowtest.Groups; id++ {
			r.edit(source.Group(id))
		}
		for step := range 100 {
			r.edit(strings.Split(source.FlowMod(), "\n")...)
			if source.IntN(10) == 0 {
				r.edit(source.Group(1 + source.IntN(flowtest.Groups)))
			}
			if source.IntN(4) == 0 {
				r.pass(restAfter + SweepInterval)
			}
			for range 8 {
				var key flow.Key
				key.Extract(source.Frame(), flow.MaxVLANs)
				key.InPort.Set(uint32(11 + source.IntN(flowtest.Ports)))
				walk(key, 80, func(k *flow.Key) []datapath.Action { return r.lookUp(k, 80) })
			}
			if source.IntN(8) != 0 {
				continue
			}
			r.must(r.journal.Commit())
			r.list.countStragglers()
			r.Credit(r.now)
			want := r.contents()
			r = r.successor(path, func() {})
			inherited, replaced = inherited+r.Stats().Revalidated, replaced+r.Stats().Replaced
			if got := r.contents(); !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d: %+v\n%s\nwant\n%s", seed, step, r.Stats(), strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
			r.startJournal(path)
		}
		r.Purge(r.now)
		r.checkEmpty()
	}
	// A fresh translation may ask for a few more bits than one that later edits left valid.
	if t.Log(replaced, "of", inherited, "megaflows were replaced"); replaced > inherited/10 {
		t.Error("want few")
	}
}

func TestMegaflowsThatOutliveTheirRulesCountForThem(t *testing.T) {
	r, path := newRig(t), filepath.Join(t.TempDir(), "journal")
	r.startJournal(path)
	r.edit("ip,actions=ct(table=1)", "table=1,priority=1,ip,actions=output:2")
	walk(*r.key("udp"), 80, func(k *flow.Key) []datapath.Action { return r.lookUp(k, 80) })
	running := slices.DeleteFunc(slices.Clone(r.list.flows), func(f *listFlow) bool { return f == nil })
	sent := len(r.list.flows)

	// The journal has this change, but the forwarder never gets it.
	r.must(r.flowMod(r.parse("priority=40000,ip,actions=drop")))
	r.Revalidate(r.now)
	r.must(r.journal.Commit())
	for _, f := range r.list.flows[sent:] {
		f.live = false
	}
	send := func() {
		for _, f := range running {
			f.counters.Add(datapath.Counters{Packets: 10, Bytes: 800})
		}
	}
	for _, f := range running {
		f.live = true
	}
	send()

	r = r.successor(path, send)
	r.Sync(r.now)
	stats := openflow.FlowStats{Match: new(flow.Match)}
	for rule := range r.bridge.Set.Select(openflow.AllFlows()) {
		want := uint64(21)
		if rule.Describe(&stats, r.now); stats.Priority == 40000 {
			want = 0
		}
		if stats.Packets != want {
			t.Errorf("%s has %d packets, want %d", openflow.Syntax{}.FormatFlow(&stats), stats.Packets, want)
		}
	}
}
