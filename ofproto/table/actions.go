package table

import (
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Actions is a list of instructions, shared by all the flows that have it.
type Actions struct {
	List []openflow.Action

	key        string      // the same for equal lists
	refs       *references // nil if there are none
	jumpsTo    uint8       // see LowestJump
	users      int
	journalled *Journal // the latest that has the list

	encoded []byte
	version openflow.Version // of encoded
}

// references are what a list of actions names outside itself.
type references struct {
	groups, meters []uint32
	learned        []learnTarget
	clauses        []classifier.Clause
	lastGoto       uint8
}

// learnTarget names the flows that a learn action makes.
type learnTarget struct {
	cookie uint64
	table  uint8
}

func findReferences(list []openflow.Action) *references {
	var refs references
	found := false
	for action := range openflow.Walk(list) {
		switch a := action.(type) {
		case *openflow.Group:
			refs.groups = append(refs.groups, a.ID)
		case *openflow.Meter:
			refs.meters = append(refs.meters, a.ID)
		case *openflow.Conjunction:
			refs.clauses = append(refs.clauses, classifier.Clause{ID: a.ID, Index: a.Clause, Count: a.Clauses})
		case *openflow.GotoTable:
			if int(a.Table) < NumTables {
				continue
			}
			refs.lastGoto = a.Table
		case *openflow.Learn:
			if !a.DeleteLearned {
				continue
			}
			refs.learned = append(refs.learned, learnTarget{a.Cookie, a.Table})
		default:
			continue
		}
		found = true
	}
	if !found {
		return nil
	}
	kept := refs
	return &kept
}

// CheckActions reports an error if actions name a group, meter or table that a version lacks.
func (s *Set) CheckActions(list []openflow.Action, v Version) error {
	return s.check(findReferences(list), v)
}

func (s *Set) check(refs *references, v Version) error {
	if refs == nil {
		return nil
	}
	for _, id := range refs.groups {
		if s.Group(id, v) == nil {
			return fmt.Errorf("%w: there is no group %d", openflow.ErrBadOutGroup, id)
		}
	}
	for _, id := range refs.meters {
		if s.Meter(id, v) == nil {
			return fmt.Errorf("%w: there is no meter %d", openflow.ErrInvalidMeter, id)
		}
	}
	if refs.lastGoto != 0 {
		return fmt.Errorf("%w: there is no table %d", openflow.ErrBadGotoTable, refs.lastGoto)
	}
	return nil
}

func (a *Actions) clauses() []classifier.Clause {
	if a.refs == nil {
		return nil
	}
	return a.refs.clauses
}

// Reach reports whether the actions lead to a filter's output port and group.
func (a *Actions) Reach(f *openflow.FlowFilter) bool { return a.ReachPort(f) && a.ReachGroup(f) }

// ReachPort is Reach for the port alone.
func (a *Actions) ReachPort(f *openflow.FlowFilter) bool {
	return f.OutPort == openflow.PortAny || openflow.OutputsTo(a.List, f.OutPort)
}

// ReachGroup is Reach for the group alone.
func (a *Actions) ReachGroup(f *openflow.FlowFilter) bool {
	return f.OutGroup == openflow.GroupAny || a.refs != nil && slices.Contains(a.refs.groups, f.OutGroup)
}

// Encoded returns the wire form of a list that several flows share, and encodes
// it only once for them. It returns nil for a list that is not worth the memory.
func (a *Actions) Encoded(version openflow.Version, encode func([]byte, []openflow.Action) []byte) []byte {
	if a.users < 2 {
		return nil
	}
	if a.version != version {
		a.encoded, a.version = encode([]byte{}, a.List), version
	}
	return a.encoded
}

// actionPool holds each list that some flow has.
type actionPool struct {
	lists map[string]*Actions

	// Flows that arrive together often bring the very same actions.
	latest     *Actions
	latestList []openflow.Action
	scratch    []byte
}

// intern returns the shared form of a list. It stays in the pool only once retained.
func (p *actionPool) intern(list []openflow.Action) *Actions {
	if p.latest != nil && p.latest.users > 0 && slices.Equal(list, p.latestList) {
		return p.latest
	}
	p.scratch = openflow.AppendActionsKey(p.scratch[:0], list)
	if p.latest, p.latestList = p.lists[string(p.scratch)], list; p.latest == nil {
		p.latest = &Actions{List: list, key: string(p.scratch), refs: findReferences(list), jumpsTo: LowestJump(list, openflow.TableAll)}
	}
	return p.latest
}

func (p *actionPool) retain(a *Actions) {
	if a.users++; a.users == 1 {
		p.lists[a.key] = a
	}
}

func (p *actionPool) release(a *Actions) {
	if a.users--; a.users == 0 && p.lists[a.key] == a {
		delete(p.lists, a.key)
	}
}
