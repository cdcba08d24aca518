package table

import (
	"maps"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

type modelKey struct {
	table    uint8
	priority uint16
	inPort   uint32 // zero for any
}

type modelFlow struct {
	cookie  uint64
	group   uint32
	timeout uint16
}

// model is the obvious twin of a Set whose flows each run one group.
type model struct {
	flows  map[modelKey]modelFlow
	groups map[uint32]bool
}

func describe(r *Rule, s Settings) (modelKey, modelFlow) {
	var m flow.Match
	r.Match(&m.Key, &m.Mask)
	return modelKey{r.Table(), r.Priority(), m.Key.InPort.Get()},
		modelFlow{s.Cookie, s.Actions.List[0].(*openflow.Group).ID, s.HardTimeout}
}

// edit makes one random change to both, and reports whether it was accepted.
func (m model) edit(t *testing.T, rng *rand.Rand, txn *Txn) bool {
	key := modelKey{uint8(rng.IntN(2)), uint16(rng.IntN(2)), rng.Uint32N(3)}
	value := modelFlow{rng.Uint64N(3), rng.Uint32N(2), uint16(rng.IntN(2))}
	var err error
	want := true
	switch choice := rng.IntN(12); choice {
	case 0:
		err = txn.GroupMod(group(openflow.GroupDelete, value.group))
		delete(m.groups, value.group)
		maps.DeleteFunc(m.flows, func(_ modelKey, f modelFlow) bool { return f.group == value.group })
	case 1, 2, 3:
		err, m.groups[value.group] = txn.GroupMod(group(openflow.GroupAddOrModify, value.group)), true
	default:
		fm := mod(openflow.FlowCommand(max(0, choice-7)), uint64(key.inPort), &openflow.Group{ID: value.group})
		fm.Table, fm.Priority, fm.NewCookie, fm.HardTimeout = key.table, key.priority, value.cookie, value.timeout
		fm.Cookie, fm.CookieMask = value.cookie, rng.Uint64N(2)*math.MaxUint64
		err, want = txn.FlowMod(fm), m.flowMod(fm, key, value)
	}
	if (err == nil) != want {
		t.Fatalf("accepted = %v, but the error is %v", want, err)
	}
	return want
}

func (m model) flowMod(fm *openflow.FlowMod, key modelKey, value modelFlow) bool {
	deletes := fm.Command >= openflow.FlowDelete
	if !deletes && !m.groups[value.group] {
		return false
	}
	if fm.Command == openflow.FlowAdd {
		m.flows[key] = value
		return true
	}
	loose := fm.Command == openflow.FlowModify || fm.Command == openflow.FlowDelete
	for k, f := range m.flows {
		within := k.table == key.table && (key.inPort == 0 || key.inPort == k.inPort)
		if (k == key || loose && within) && (f.cookie^fm.Cookie)&fm.CookieMask == 0 {
			f.group = value.group
			if m.flows[k] = f; deletes {
				delete(m.flows, k)
			}
		}
	}
	return true
}

// check compares the flows, and every index over them.
func (m model) check(t *testing.T, s *Set) {
	got := map[modelKey]modelFlow{}
	cookies, users, timers := map[learnTarget]int{}, map[uint32]int{}, 0
	for r := range s.Select(openflow.AllFlows()) {
		key, value := describe(r, r.Settings)
		got[key] = value
		cookies[learnTarget{value.cookie, key.table}]++
		users[value.group]++
		timers += int(value.timeout)
	}
	if !maps.Equal(got, m.flows) || !maps.Equal(got, classified(s, s.Version())) || s.Len() != len(got) || len(s.Groups) != len(m.groups) {
		t.Fatalf("flows %v and groups %v, want %v", got, s.Groups, m)
	}
	for i := range uint64(6) {
		if target := (learnTarget{i / 2, uint8(i % 2)}); s.Tables[target.table].CountCookie(target.cookie) != cookies[target] {
			t.Fatalf("miscounted %+v", target)
		}
	}
	if len(s.groupUsers[0]) != users[0] || len(s.groupUsers[1]) != users[1] || len(s.timers) != timers || len(s.actions.lists) > len(users) {
		t.Fatalf("an index is out of step: %v, %d timers, %d action lists", s.groupUsers, len(s.timers), len(s.actions.lists))
	}
}

// classified returns the flows that a version has.
func classified(s *Set, v Version) map[modelKey]modelFlow {
	flows := map[modelKey]modelFlow{}
	for i := range 2 * 2 * 3 {
		m := mod(openflow.FlowAdd, uint64(i/4))
		if r := s.Tables[i%2].Find(&m.Match.Key, &m.Match.Mask, uint16(i/2%2), v); r != nil {
			key, value := describe(r, *r.At(v))
			flows[key] = value
		}
	}
	return flows
}

// checkVersions compares every version that has not been forgotten.
func checkVersions(t *testing.T, s *Set, versions map[Version]model) {
	for v, want := range versions {
		if got := classified(s, v); !maps.Equal(got, want.flows) {
			t.Fatalf("version %d of %d has %v, want %v", v, s.Version(), got, want.flows)
		}
		for id := range uint32(2) {
			if has := s.Group(id, v) != nil; has != want.groups[id] {
				t.Fatalf("version %d of %d has group %d: %t", v, s.Version(), id, has)
			}
		}
	}
}

// replay applies a difference to the flows that it started from.
func replay(flows map[modelKey]modelFlow, diff Diff) {
	for _, c := range diff.Rules {
		if key, _ := describe(c.Rule, c.Rule.Settings); c.Kind == Removed {
			delete(flows, key)
		}
	}
	for _, c := range diff.Rules {
		if key, value := describe(c.Rule, c.Rule.Settings); c.Kind == Added || c.Kind == Modified {
			flows[key] = value
		}
	}
}

func TestTransactionsAgreeWithModel(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s, state := NewSet(), model{map[modelKey]modelFlow{}, map[uint32]bool{}}
		versions := map[Version]model{0: state}
		for range 60 {
			if oldest := s.Version() - min(s.Version(), Version(rng.IntN(8))); rng.IntN(4) == 0 {
				s.Forget(oldest, 1+rng.IntN(20))
				maps.DeleteFunc(versions, func(v Version, _ model) bool { return v < oldest })
			}
			next, txn, ok := model{maps.Clone(state.flows), maps.Clone(state.groups)}, s.Begin(epoch), true
			for n := rng.IntN(10); ok && n >= 0; n-- {
				ok = next.edit(t, rng, txn)
				checkVersions(t, s, versions)
			}
			if !ok || rng.IntN(5) == 0 {
				txn.Abort()
			} else {
				flows := maps.Clone(state.flows)
				if replay(flows, txn.Commit()); !maps.Equal(flows, next.flows) {
					t.Fatalf("seed %d: the difference leads to %v, want %v", seed, flows, next.flows)
				}
				state, versions[s.Version()] = next, next
			}
			checkVersions(t, s, versions)
			state.check(t, s)
		}
		s.Forget(s.Version(), math.MaxInt)
		if kept := s.Tables[0].rules.Len() + s.Tables[1].rules.Len(); kept != s.Len() || len(s.pastGroups) > 0 {
			t.Fatalf("seed %d: %d rules and the groups %v are kept for %d flows", seed, kept, s.pastGroups, s.Len())
		}
	}
}
