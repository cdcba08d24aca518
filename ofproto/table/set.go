// Package table holds what a controller programs into a bridge: flow tables,
// groups and meters.
//
// Every change is a transaction. It applies in place and can be undone, and its
// commit yields only the net difference: a flow or group that was deleted and
// added again unchanged is the same object, with the same counters and ages.
//
// A Set takes no locks and is given the time. Its exported fields are for reading.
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
		actions: actionPool{lists: map[string]*Actions{}},
	}
	for i := range s.Tables {
		s.Tables[i] = Table{ID: uint8(i), Config: Config{Limit: NoLimit}, rules: classifier.New[Rule]()}
	}
	return s
}

// Len counts the flows of all tables.
func (s *Set) Len() (n int) {
	for i := range s.Tables {
		n += s.Tables[i].Len()
	}
	return n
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
			for r := range tables[i].candidates(f) {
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

// index enters a rule's settings in everything but the classifier.
func (s *Set) index(r *Rule) {
	t := &s.Tables[r.table]
	s.actions.retain(r.Actions)
	t.linkCookie(r)
	s.setClauses(r)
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

func (s *Set) setClauses(r *Rule) {
	var clauses []classifier.Clause
	if refs := r.Actions.refs; refs != nil {
		clauses = refs.clauses
	}
	s.Tables[r.table].rules.SetClauses(r, clauses)
}

func (s *Set) unindex(r *Rule) {
	t := &s.Tables[r.table]
	s.actions.release(r.Actions)
	t.unlinkCookie(r)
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
