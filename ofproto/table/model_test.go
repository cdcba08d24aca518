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
	if !maps.Equal(got, m.flows) || !maps.Equal(got, classified(s)) || len(s.Groups) != len(m.groups) {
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

// classified returns the flows that lookups can find.
func classified(s *Set) map[modelKey]modelFlow {
	flows := map[modelKey]modelFlow{}
	for id := range 2 {
		for r := range s.Tables[id].rules.All() {
			key, value := describe(r, r.Settings)
			flows[key] = value
		}
	}
	return flows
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
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s, state := NewSet(), model{map[modelKey]modelFlow{}, map[uint32]bool{}}
		var history History
		var past map[modelKey]modelFlow
		for step := range 60 {
			if step%4 == 0 {
				history, past = History{}, maps.Clone(state.flows)
			}
			next, txn, ok := model{maps.Clone(state.flows), maps.Clone(state.groups)}, s.Begin(epoch), true
			for n := rng.IntN(10); ok && n >= 0; n-- {
				ok = next.edit(t, rng, txn)
			}
			if !ok || rng.IntN(5) == 0 {
				txn.Abort()
			} else {
				diff := txn.Commit()
				history.Record(s, &diff)
				if replay(state.flows, diff); !maps.Equal(state.flows, next.flows) {
					t.Fatalf("seed %d: the difference leads to %v, want %v", seed, state.flows, next.flows)
				}
				state = next
			}
			history.Flip(func(*Set, uint32) {})
			if got := classified(s); !maps.Equal(got, past) {
				t.Fatalf("seed %d: the past is %v, want %v", seed, got, past)
			}
			history.Flip(func(*Set, uint32) {})
			state.check(t, s)
		}
	}
}
