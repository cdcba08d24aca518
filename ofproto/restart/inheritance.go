package restart

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// LinksSection is the section that records of journal.KindLinks amend.
const LinksSection = "links"

// Inheritance is what the journal of an earlier control process says.
type Inheritance struct {
	Sets       map[string]*table.Set
	Sections   map[string]map[string][]byte    // by bridge, or "" for the switch, and then by name
	Ports      map[[2]string]Port              // by bridge and name
	Mirrors    map[[2]string]*openflow.Counter // by bridge and ID
	Amendments map[string][][]byte             // to LinksSection, by bridge

	recorded megaflow.Recorded
	replay   *table.Replay
}

// Port is what the journal has of a port.
type Port struct {
	Created time.Time
	Rx, Tx  *openflow.Counter
}

func readJournal(path string) (*Inheritance, error) {
	d, err := journal.Read(path)
	if err != nil {
		return nil, err
	}
	p := table.NewReplay(d)
	in := &Inheritance{
		Sets: p.Sets, Sections: map[string]map[string][]byte{}, Ports: map[[2]string]Port{},
		Mirrors: map[[2]string]*openflow.Counter{}, Amendments: map[string][][]byte{}, replay: p, recorded: megaflow.NewRecorded(),
	}
	p.PostponeRules()
	for kind := range p.Records() {
		switch kind {
		case journal.KindResident, journal.KindClass, journal.KindSlot:
			in.recorded.Residents.Read(p, kind)
		case journal.KindRecorded, journal.KindAccounts, journal.KindStateID:
			in.recorded.Read(p, kind)
		case journal.KindSection:
			bridge, name := string(p.Bytes()), string(p.Bytes())
			if in.SetSection(bridge, name, p.Marshalled()); name == LinksSection {
				delete(in.Amendments, bridge)
			}
		case journal.KindLinks:
			bridge := string(p.Bytes())
			in.Amendments[bridge] = append(in.Amendments[bridge], p.Marshalled())
		case journal.KindPort:
			created, name := time.Unix(0, int64(p.Uint())), [2]string{string(p.Bytes()), string(p.Bytes())}
			in.Ports[name] = Port{created, p.Counter(), p.Counter()}
		case journal.KindMirror:
			name := [2]string{string(p.Bytes()), string(p.Bytes())}
			in.Mirrors[name] = p.Counter()
		case journal.KindNoBridge:
			name := string(p.Bytes())
			delete(in.Sets, name)
			delete(in.Sections, name)
			delete(in.Amendments, name)
		default:
			p.Record(kind)
		}
	}
	if p.Err() != nil {
		return nil, p.Err()
	}
	return in, p.LoadRules(func(s *table.Set) bool { return p.Postponed(s) <= manyRules }, func() {})
}

// manyRules is how many records of a bridge's rules take long enough to let other bridges go first.
const manyRules = 20_000

// Unloaded reports whether a set still lacks its rules, which LoadRest brings.
func (in *Inheritance) Unloaded(s *table.Set) bool { return in.replay.Postponed(s) > 0 }

// LoadRest loads the rules of the large sets. From then until the path opens, it serves
// the misses of the other bridges, unless a flow of theirs may have timed out.
func (k *Keeper) LoadRest(in *Inheritance) error {
	waiting, large := map[*xlate.Bridge]bool{}, false
	for _, b := range k.bridges {
		set := b.Pipeline.Set
		waiting[b.Pipeline], large = in.Unloaded(set) || set.Due(k.path.Now()), large || in.Unloaded(set)
	}
	if !large {
		return nil
	}
	in.recorded.InheritIDs(k.path.Pipeline)
	k.path.ServeEarly(waiting)
	return in.replay.LoadRules(func(*table.Set) bool { return true }, k.path.Pause)
}

// SetSection replaces a section.
func (in *Inheritance) SetSection(bridge, name string, encoded []byte) {
	if in.Sections[bridge] == nil {
		in.Sections[bridge] = map[string][]byte{}
	}
	in.Sections[bridge][name] = encoded
}

// Inherit begins to read the journal of an earlier process. It returns what waits
// for that, without the lock, and gives nil if the journal is of no use. If there
// is nothing to read, it returns nil itself.
func (k *Keeper) Inherit() (await func() *Inheritance) {
	if _, err := os.Lstat(k.file); k.Forwarder == nil || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	read := sync.OnceValue(func() *Inheritance {
		in, err := readJournal(k.file)
		switch {
		case err == nil:
			return in
		case errors.Is(err, journal.ErrForeign):
			k.path.Log.Info("starting with empty flow tables", zap.Error(err))
		case !errors.Is(err, os.ErrNotExist):
			k.path.Log.Warn("cannot recover the flow tables; controllers must fill them again", zap.Error(err))
		}
		return nil
	})
	k.path.Go(func(context.Context) { read() })
	return read
}

// StartAfresh is Start for a process that inherits nothing. It removes the megaflows of any earlier one.
func (k *Keeper) StartAfresh() {
	if k.Forwarder == nil {
		return
	}
	flows := k.path.Flows
	var orphans []datapath.FlowID
	for m := range k.Forwarder.Inherit() {
		flows.Remove(m.ID)
		orphans = append(orphans, m.ID)
	}
	flows.Sync()
	for _, id := range orphans {
		flows.Release(id)
	}
	k.Start()
}

// CreditAccounts credits an inheritance with the packets of the megaflows that cannot
// be translated again. It reports whether there were any since the last call.
func (k *Keeper) CreditAccounts(in *Inheritance) bool {
	return in.recorded.CreditAccounts(in.replay, k.Forwarder.CountersOf, k.path.Now())
}

// InheritMegaflows is Start for a process whose pipeline is now as the earlier one left it.
func (k *Keeper) InheritMegaflows(in *Inheritance) {
	k.path.CatchUp() // so that no change so far counts against the inherited megaflows
	k.path.Cache.Inherit(k.Forwarder.Inherit(), in.recorded, k.path.Now())
	k.Start()
}

// Succeed is InheritMegaflows for a forwarder that is to be replaced, but it leaves the journal as it is.
func (k *Keeper) Succeed(s datapath.Succession, in *Inheritance) error {
	k.path.CatchUp()
	return k.path.Cache.Succeed(s, in.recorded, in.replay, k.path.Now())
}
