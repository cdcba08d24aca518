// Package table holds what a controller programs into a bridge: flow tables,
// groups and meters.
//
// Every change is a transaction, which builds the next version of a Set. It can be
// undone, and its commit yields only the net difference: a flow or group that was
// deleted and added again unchanged is the same object, with the same counters and ages.
//
// Methods that take a Version read that one, whatever has happened since, until
// Forget is told that it is past. They may run side by side. All others, and the
// exported fields, show even an open transaction, so they are for whoever has the
// turn to write.
//
// A Set takes no locks and is given the time. In long work it calls Pause, during
// which others may read versions and credit rules.
package table

import (
	"iter"
	"math"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// NumTables counts the tables that can hold flows.
const NumTables = int(openflow.MaxTable)

// Set is the tables, groups and meters of one bridge.
type Set struct {
	// Tables has one more than NumTables, always empty, that a resubmit can name.
	Tables [NumTables + 1]Table
	Groups map[uint32]*Group
	Meters map[uint32]*Meter
	// Pause, unless nil, is called after each few microseconds of work.
	Pause func()

	version, forgotten Version
	superseded         []superseded // the oldest first
	pastGroups         history[Group]
	pastMeters         history[Meter]
	flows, published   int // counts the rules now, and those of the latest version
	groupsJumpTo       uint8
	writesActions      bool
	work               uint8 // counts round between pauses

	actions    actionPool
	groupUsers users
	meterUsers users
	parents    map[uint32]uint32   // see countParents; nil after a group has changed
	learners   map[learnTarget]int // counts the learn actions with delete_learned
	timers     indexedHeap[*timer]
	txn        Txn
}

// NewSet returns a set with no flows.
func NewSet() *Set {
	s := &Set{
		Groups: map[uint32]*Group{}, Meters: map[uint32]*Meter{},
		groupUsers: users{}, meterUsers: users{}, learners: map[learnTarget]int{},
		pastGroups: history[Group]{}, pastMeters: history[Meter]{}, groupsJumpTo: openflow.TableAll,
		actions: actionPool{lists: map[string]*Actions{}},
	}
	pace := s.Pace
	for i := range s.Tables {
		s.Tables[i] = Table{ID: uint8(i), Config: Config{Limit: NoLimit}, rules: classifier.New[*Rule](pace), jumpsTo: openflow.TableAll}
	}
	return s
}

// Pace counts a step of long work, and now and then calls Pause.
func (s *Set) Pace() {
	if s.work++; s.work == 0 && s.Pause != nil {
		s.Pause()
	}
}

// Busy reports whether somebody is in the middle of long work, and so has the turn to write.
func (s *Set) Busy() bool { return s.Pause != nil }

// Len counts the flows of all tables in the latest version.
func (s *Set) Len() int {
	if s.Open() {
		return s.published
	}
	return s.flows
}

// Range returns one table, or all for openflow.TableAll.
func (s *Set) Range(id uint8) []Table {
	if id == openflow.TableAll {
		return s.Tables[:NumTables]
	}
	return s.Tables[id : id+1]
}

// Select yields the flows that a filter takes. The set must not change meanwhile.
func (s *Set) Select(f *openflow.FlowFilter) iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		tables := s.Range(f.Table)
		for i := range tables {
			if tables[i].Len() == 0 {
				continue
			}
			for r := range tables[i].candidates(f, s.Pace) {
				if r.hasCookie(f) && r.Actions.Reach(f) && !yield(r) {
					return
				}
			}
		}
	}
}

// users indexes flows by a group or meter that their actions name.
type users map[uint32]map[*Rule]struct{}

func (u users) add(id uint32, r *Rule) {
	if u[id] == nil {
		u[id] = map[*Rule]struct{}{}
	}
	u[id][r] = struct{}{}
}

func (u users) remove(id uint32, r *Rule) {
	if delete(u[id], r); len(u[id]) == 0 {
		delete(u, id)
	}
}

// index enters the settings of a rule that the classifier has in all else.
func (s *Set) index(r *Rule) {
	t := &s.Tables[r.table]
	s.actions.retain(r.Actions)
	t.linkCookie(r)
	s.flows++
	t.jumpsTo = min(t.jumpsTo, r.Actions.jumpsTo)
	t.noteTTLs(r)
	s.noteWrites(r.Actions)
	if r.Stamp(r.Since(), classifier.Ordinary); r.Actions.clauses() != nil {
		r.Stamp(r.Since(), classifier.Conjunct)
	}
	if refs := r.Actions.refs; refs != nil {
		for _, id := range refs.groups {
			s.groupUsers.add(id, r)
		}
		for _, id := range refs.meters {
			s.meterUsers.add(id, r)
		}
		for _, target := range refs.learned {
			s.learners[target]++
		}
	}
	s.startTimer(r)
}

func (s *Set) unindex(r *Rule) {
	t := &s.Tables[r.table]
	s.actions.release(r.Actions)
	t.unlinkCookie(r)
	s.flows--
	if refs := r.Actions.refs; refs != nil {
		for _, id := range refs.groups {
			s.groupUsers.remove(id, r)
		}
		for _, id := range refs.meters {
			s.meterUsers.remove(id, r)
		}
		for _, target := range refs.learned {
			if s.learners[target]--; s.learners[target] == 0 {
				delete(s.learners, target)
				s.txn.orphaned = append(s.txn.orphaned, target)
			}
		}
	}
	s.stopTimer(r)
}

// instant is a time in a third of the space.
type instant int64

const never instant = math.MaxInt64

func instantOf(t time.Time) instant { return instant(t.UnixNano()) }

func (i instant) until(now time.Time) time.Duration { return max(0, time.Duration(instantOf(now)-i)) }

// after returns when a timeout that starts at i ends.
func (i instant) after(seconds uint16) instant {
	if seconds == 0 {
		return never
	}
	return i + instant(seconds)*instant(time.Second)
}
