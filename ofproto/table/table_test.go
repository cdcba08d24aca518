package table

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

var epoch = time.Unix(1_000_000, 0)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func output(port openflow.Port) openflow.Action { return &openflow.Output{Port: port} }

// mod returns a flow mod for table 0 that matches an input port, unless it is zero.
func mod(command openflow.FlowCommand, inPort uint64, actions ...openflow.Action) *openflow.FlowMod {
	m := &openflow.FlowMod{Command: command, FlowFilter: *openflow.AllFlows(), Priority: 1, Actions: actions}
	if m.Table = 0; inPort != 0 {
		m.Match.SetUint(flow.FieldInPortOXM, inPort)
	}
	return m
}

func apply(t *testing.T, s *Set, now time.Time, mods ...any) Diff {
	t.Helper()
	txn := s.Begin(now)
	for _, m := range mods {
		var err error
		switch m := m.(type) {
		case *openflow.FlowMod:
			err = txn.FlowMod(m)
		case *openflow.GroupMod:
			err = txn.GroupMod(m)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return txn.Commit()
}

func find(s *Set, m *openflow.FlowMod) *Rule {
	return s.Tables[m.Table].Find(&m.Match.Key, &m.Match.Mask, m.Priority, s.Version())
}

func wantPorts(t *testing.T, s *Set, want ...uint32) {
	t.Helper()
	var got []uint32
	var m flow.Match
	for r := range s.Select(openflow.AllFlows()) {
		r.Match(&m.Key, &m.Mask)
		got = append(got, m.Key.InPort.Get())
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("the flows match ports %v, want %v", got, want)
	}
}

func group(command openflow.GroupCommand, id uint32, ports ...openflow.Port) *openflow.GroupMod {
	m := &openflow.GroupMod{Command: command, GroupDesc: openflow.GroupDesc{ID: id}}
	for _, port := range ports {
		m.Buckets = append(m.Buckets, openflow.Bucket{
			ID: uint32(port), WatchPort: openflow.PortAny, WatchGroup: openflow.GroupAny, Actions: []openflow.Action{output(port)},
		})
	}
	return m
}

func TestRewritingTheSameStateChangesNothing(t *testing.T) {
	s, toGroup := NewSet(), mod(openflow.FlowAdd, 2, &openflow.Group{ID: 7})
	state := []any{group(openflow.GroupAdd, 7, 1, 2), mod(openflow.FlowAdd, 1, output(2)), toGroup}
	apply(t, s, at(0), state...)
	rule, g := find(s, toGroup), s.Groups[7]
	rule.Credit(3, 300, at(5))

	wipe := []any{mod(openflow.FlowDelete, 0), group(openflow.GroupDelete, openflow.GroupAll)}
	if diff := apply(t, s, at(9), append(wipe, state...)...); len(diff.Rules)+len(diff.Groups) != 0 {
		t.Errorf("the difference is %+v, want none", diff)
	}
	stats := openflow.FlowStats{Match: new(flow.Match)}
	find(s, toGroup).Describe(&stats, at(10))
	if stats.Packets != 3 || stats.Duration != 10*time.Second || stats.IdleAge != 5*time.Second || stats.HardAge != 10*time.Second {
		t.Errorf("the flow has lost its history: %+v", stats)
	}
	if s.Groups[7] != g {
		t.Error("the group was replaced")
	}
}

func TestFlagsDefeatTheNetDifference(t *testing.T) {
	s, reset, reported := NewSet(), mod(openflow.FlowAdd, 1), mod(openflow.FlowAdd, 2)
	reset.Flags, reported.Flags = openflow.FlowResetCounts, openflow.FlowSendRemoved
	apply(t, s, at(0), reset, reported)
	var resets, added, removed int
	for _, c := range apply(t, s, at(1), mod(openflow.FlowDelete, 0), reset, reported).Rules {
		switch {
		case c.Reset:
			resets++
		case c.Kind == Added:
			added++
		case c.Kind == Removed:
			removed++
		}
	}
	if resets != 1 || added != 1 || removed != 1 {
		t.Errorf("%d reset, %d added and %d removed, want one each", resets, added, removed)
	}
}

func TestTimeouts(t *testing.T) {
	s, idle, hard, fin := NewSet(), mod(openflow.FlowAdd, 1), mod(openflow.FlowAdd, 2), mod(openflow.FlowAdd, 3)
	idle.IdleTimeout, hard.HardTimeout = 10, 12
	apply(t, s, at(0), idle, hard, fin)
	find(s, idle).Credit(1, 1, at(5))
	find(s, hard).Credit(1, 1, at(5))
	s.ReduceTimeouts(find(s, fin), 0, 20)
	want := map[int]openflow.FlowRemovedReason{12: openflow.RemovedHardTimeout, 15: openflow.RemovedIdleTimeout, 20: openflow.RemovedHardTimeout}
	for second := range 25 {
		reason, due := want[second]
		txn := s.Begin(at(second))
		txn.Expire()
		if gone := txn.Commit().Rules; due != (len(gone) == 1) || due && gone[0].Reason != reason {
			t.Errorf("after %d s, removed %+v", second, gone)
		}
	}
}

func TestEviction(t *testing.T) {
	s := NewSet()
	txn := s.Begin(at(0))
	txn.Configure(0, Config{Limit: 4, Evict: true, EvictionGroups: []flow.Subfield{flow.FieldReg0.Whole(nil)}})
	txn.Commit()
	add := func(port, tenant uint64, timeout, importance uint16) *openflow.FlowMod {
		m := mod(openflow.FlowAdd, port)
		m.Match.SetUint(flow.FieldReg0, tenant)
		m.IdleTimeout, m.Importance = timeout, importance
		apply(t, s, at(0), m)
		return m
	}
	add(1, 1, 5, 0)
	add(2, 2, 10, 9)
	busy := add(3, 2, 20, 0)
	add(4, 2, 30, 0)
	find(s, busy).Credit(1, 1, at(15))
	add(5, 3, 0, 0)
	wantPorts(t, s, 1, 2, 3, 5) // of the largest group's least important, the first to end
	add(6, 3, 0, 0)
	wantPorts(t, s, 1, 2, 5, 6)
	add(7, 3, 0, 0)
	add(8, 3, 0, 0)

	txn = s.Begin(at(0))
	if err := txn.FlowMod(mod(openflow.FlowAdd, 9)); !errors.Is(err, openflow.ErrTableFull) {
		t.Errorf("adding to a table full of permanent flows: %v", err)
	}
	txn.Abort()
	wantPorts(t, s, 5, 6, 7, 8)
}

func TestLearntFlowsGoWithTheirLastLearner(t *testing.T) {
	s, learn := NewSet(), &openflow.Learn{Cookie: 5, DeleteLearned: true}
	learnt := mod(openflow.FlowAdd, 3)
	learnt.NewCookie = 5
	apply(t, s, at(0), mod(openflow.FlowAdd, 1, learn), mod(openflow.FlowAdd, 2, learn), learnt)
	apply(t, s, at(0), mod(openflow.FlowDelete, 1))
	apply(t, s, at(0), mod(openflow.FlowModify, 2, learn, output(1)))
	wantPorts(t, s, 2, 3)
	apply(t, s, at(0), mod(openflow.FlowModify, 2))
	wantPorts(t, s, 2)
}

func TestBucketEditsKeepOrderAndCounters(t *testing.T) {
	s := NewSet()
	apply(t, s, at(0), group(openflow.GroupAdd, 1, 10, 20, 30))
	s.Groups[1].CreditBucket(2, 4, 400)
	insert, remove := group(openflow.GroupInsertBucket, 1, 15), group(openflow.GroupRemoveBucket, 1)
	insert.CommandBucket, remove.CommandBucket = 10, openflow.BucketFirst
	apply(t, s, at(0), insert, remove)
	var ids []uint32
	for _, b := range s.Groups[1].Buckets {
		ids = append(ids, b.ID)
	}
	if stats := s.GroupStats(s.Groups[1], at(0)); !slices.Equal(ids, []uint32{15, 20, 30}) || stats.Buckets[2].Packets != 4 {
		t.Errorf("buckets %v count %v", ids, stats.Buckets)
	}
	if err := s.Begin(at(0)).GroupMod(insert); !errors.Is(err, openflow.ErrBucketExists) {
		t.Errorf("inserting a bucket twice: %v", err)
	}
}
