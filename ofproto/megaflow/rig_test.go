package megaflow

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// listFlows is a forwarder that keeps its megaflows in a list.
type listFlows struct {
	datapath.Flows
	*listTables
	flows    []*listFlow // by ID
	answered []datapath.Action
	length   uint64 // of the packet that missed
}

type listFlow struct {
	origin   uint64
	sample   datapath.Sample
	terms    []flow.Term
	actions  []datapath.Action
	live     bool
	counters datapath.Counters
	reported datapath.Counters // by Active
}

func (f *listFlow) matches(key *flow.Key) bool {
	return f != nil && f.live && f.origin == key.Words()[flow.WordInPort] &&
		!slices.ContainsFunc(f.terms, func(t flow.Term) bool { return key.Words()[t.Word]&t.Mask != t.Value })
}

func (l *listFlows) Install(key *flow.Key, mask []flow.Term, actions []datapath.Action, replaced datapath.FlowID) (datapath.FlowID, error) {
	f := &listFlow{origin: key.Words()[flow.WordInPort], terms: slices.Clone(mask), actions: slices.Clone(actions), live: true}
	f.sample = datapath.Sample(key.Words()[:])
	for i, term := range mask {
		f.terms[i].Value = key.Words()[term.Word] & term.Mask
	}
	for id, old := range l.flows {
		if same := old.matches(key) && slices.Equal(old.terms, f.terms); id != 0 && same != (datapath.FlowID(id) == replaced) {
			panic(fmt.Sprintf("megaflow %d has the same match: %t; but %d is said to be replaced", id, same, replaced))
		} else if same {
			old.live = false
		}
	}
	l.flows = append(l.flows, f)
	return datapath.FlowID(len(l.flows) - 1), nil
}

func (l *listFlows) Remove(id datapath.FlowID)                     { l.flows[id].live = false }
func (l *listFlows) Release(id datapath.FlowID)                    { l.flows[id] = nil }
func (l *listFlows) Counters(id datapath.FlowID) datapath.Counters { return l.flows[id].counters }
func (l *listFlows) Actions(id datapath.FlowID) []datapath.Action  { return l.flows[id].actions }
func (l *listFlows) Sample(id datapath.FlowID) *datapath.Sample    { return &l.flows[id].sample }
func (l *listFlows) Flush()                                        {}
func (l *listFlows) Lease(datapath.FlowID, time.Time)              {}
func (l *listFlows) Sync()                                         {}

func (l *listFlows) Does(id datapath.FlowID, actions []datapath.Action) bool {
	return slices.EqualFunc(l.flows[id].actions, actions, func(a, b datapath.Action) bool { return reflect.DeepEqual(a, b) })
}

func (l *listFlows) Poll(datapath.Handler, int) int { return 0 }

func (l *listFlows) Active() iter.Seq[datapath.FlowID] {
	return func(yield func(datapath.FlowID) bool) {
		for id, f := range l.flows {
			if f != nil && f.counters != f.reported {
				if f.reported = f.counters; !yield(datapath.FlowID(id)) {
					return
				}
			}
		}
	}
}

func (l *listFlows) AnswerOnce(_ datapath.Ticket, actions []datapath.Action) bool {
	l.answered = slices.Clone(actions)
	return true
}

func (l *listFlows) Answer(_ datapath.Ticket, id datapath.FlowID) {
	l.answered = l.flows[id].actions
	l.flows[id].counters.Add(datapath.Counters{Packets: 1, Bytes: l.length})
}

// rig is a bridge with a cache. OpenFlow port n is device 10+n.
type rig struct {
	*Cache
	t      testing.TB
	list   *listFlows
	bridge *xlate.Bridge
	now    time.Time
}

func newRig(t testing.TB, flows ...string) *rig {
	return newRigOn(t, &listFlows{flows: make([]*listFlow, 1), listTables: newListTables(t)}, flows...)
}

func newRigOn(t testing.TB, list *listFlows, flows ...string) *rig {
	r := &rig{t: t, list: list, now: time.Unix(1000, 0)}
	r.Cache = New(r.list, xlate.NewDatapath())
	r.bridge = r.pipeline.AddBridge("br0", table.NewSet())
	r.bridge.Learn = r.flowMod
	for n := 1; n <= flowtest.Ports; n++ {
		r.bridge.SetPort(&xlate.Port{Number: openflow.Port(n), Device: datapath.PortID(10 + n), Live: true})
	}
	r.edit(flows...)
	return r
}

func (r *rig) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

func (r *rig) transact(change func(*table.Txn) error) error {
	txn := r.bridge.Set.Begin(r.now)
	if err := change(txn); err != nil {
		txn.Abort()
		return err
	}
	diff := txn.Commit()
	if r.journal != nil {
		r.journal.Change(r.bridge.Set, &diff)
	}
	r.Committed(r.bridge, &diff, r.busy)
	return nil
}

func (r *rig) flowMod(m *openflow.FlowMod) error {
	return r.transact(func(txn *table.Txn) error { return txn.FlowMod(m) })
}

var commands = map[string]openflow.FlowCommand{
	"add": openflow.FlowAdd, "modify_strict": openflow.FlowModifyStrict, "delete_strict": openflow.FlowDeleteStrict,
}

// parse reads a line as "ovs-ofctl add-flows" does.
func (r *rig) parse(line string) *openflow.FlowMod {
	verb, text, found := strings.Cut(line, " ")
	if !found {
		verb, text = "add", line
	}
	if !strings.Contains(text, "actions=") {
		text += ",actions=drop"
	}
	m, err := openflow.Syntax{}.ParseFlow(text)
	if err != nil {
		r.t.Fatalf("%s: %v", line, err)
	}
	m.Command = commands[verb]
	return m
}

// edit applies flow mods, and groups, which begin with their ID.
func (r *rig) edit(lines ...string) {
	for _, line := range lines {
		if !strings.HasPrefix(line, "group_id=") {
			r.must(r.flowMod(r.parse(line)))
			continue
		}
		m, err := openflow.Syntax{}.ParseGroup(line)
		r.must(err)
		m.Command = openflow.GroupAddOrModify
		r.must(r.transact(func(txn *table.Txn) error { return txn.GroupMod(m) }))
	}
	r.Sync(r.now)
}

// key returns the forwarder's key for a packet described as a match.
func (r *rig) key(text string) *flow.Key {
	m, err := openflow.Syntax{}.ParseMatch(text)
	r.must(err)
	m.Key.InPort.Set(10 + max(1, m.Key.InPort.Get()))
	return &m.Key
}

// lookUp returns the actions that the cache gives a key, and has it count the packet.
func (r *rig) lookUp(key *flow.Key, length int) []datapath.Action {
	for _, f := range r.list.flows {
		if f.matches(key) {
			f.counters.Add(datapath.Counters{Packets: 1, Bytes: uint64(length)})
			return f.actions
		}
	}
	r.list.length = uint64(length)
	r.Miss(0, key, length, r.now)
	r.Revalidate(r.now)
	return r.list.answered
}

// expect sends a packet, and checks the OpenFlow ports that it leaves by.
func (r *rig) expect(packet string, ports ...int) {
	r.t.Helper()
	var got []int
	for _, action := range r.lookUp(r.key(packet), 100) {
		if output, ok := action.(datapath.Output); ok {
			got = append(got, int(output.Port)-10)
		}
	}
	if !slices.Equal(got, ports) {
		r.t.Fatalf("%s went to ports %v, want %v", packet, got, ports)
	}
}

func (r *rig) rule(text string) *table.Rule {
	m := r.parse(text)
	return r.bridge.Set.Tables[m.Table].Find(&m.Match.Key, &m.Match.Mask, m.Priority, r.bridge.Set.Version())
}

// pass lets time go by, with the work that ofproto's tick does.
func (r *rig) pass(d time.Duration) {
	for end := r.now.Add(d); r.now.Before(end); {
		r.now = r.now.Add(SweepInterval)
		for r.Tick(r.now) {
		}
		r.must(r.transact(func(txn *table.Txn) error { txn.Expire(); return nil }))
		r.CatchUp(r.now)
	}
}
