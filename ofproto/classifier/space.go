package classifier

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// tupleSpace is a Classifier without the type of its rules.
type tupleSpace struct {
	entry    func(slot) *Entry
	standing func(*Entry, Version) ([]Clause, bool)
	pace     func()

	subtables   map[string]*subtable // by the id of their shape; none is empty
	created     int                  // subtables, ever
	tries       map[trieID]*prefixTrie
	trieNumbers map[trieID]int // from zero on, of all that there ever were

	// The first lookup after a change ranks the subtables, as a run of changes may each bring one.
	ranking  sync.Mutex
	unranked atomic.Bool
	ranked   []rankedSubtable // by descending priority; may hold emptied ones while unranked

	// Rules tend to come in runs of one mask.
	lastShape *shape
	lastMask  *flow.Key
}

type rankedSubtable struct {
	*subtable
	priority uint16
}

func (s *tupleSpace) shapeOf(mask *flow.Key) *shape {
	if s.lastMask == nil {
		s.lastMask = new(flow.Key)
	} else if *s.lastMask.Words() == *mask.Words() {
		return s.lastShape
	}
	var buffer [maxIDLen]byte
	id := appendID(buffer[:0], mask)
	if t := s.subtables[string(id)]; t != nil {
		s.lastShape = t.shape
	} else {
		s.lastShape = newShape(string(id), mask)
	}
	*s.lastMask = *mask
	return s.lastShape
}

// subtableOf returns nil if no rule has the shape.
func (s *tupleSpace) subtableOf(shape *shape) *subtable {
	if shape.subtable != nil {
		return shape.subtable
	}
	return s.subtables[shape.id]
}

func (s *tupleSpace) insert(e *Entry) {
	t := s.subtableOf(e.shape)
	if t == nil {
		t = s.addSubtable(e.shape)
	}
	if t.matches == 0 || e.priority > t.priorities.highest() {
		s.unranked.Store(true)
	}
	e.shape = t.shape
	t.insert(e)
}

func (s *tupleSpace) remove(e *Entry) {
	t := e.shape.subtable
	if t.remove(e); t.matches == 0 || e.priority > t.priorities.highest() {
		s.unranked.Store(true)
	}
	if t.matches == 0 {
		s.dropSubtable(t)
	}
}

func (s *tupleSpace) addSubtable(shape *shape) *subtable {
	if s.subtables == nil {
		s.subtables, s.tries, s.trieNumbers = map[string]*subtable{}, map[trieID]*prefixTrie{}, map[trieID]int{}
	}
	s.created++
	t := &subtable{space: s, shape: shape, order: s.created, filters: make([]stageFilter, len(shape.stages))}
	for i, stage := range shape.stages {
		if i < len(shape.stages)-1 {
			t.filters[i].hashes = map[uint32]uint32{}
		}
		for _, field := range stage.prefixes {
			trie := s.trieOf(field.trieID)
			trie.subtables++
			t.filters[i].tries = append(t.filters[i].tries, trie)
		}
	}
	s.subtables[shape.id], shape.subtable = t, t
	s.ranked = append(s.ranked, rankedSubtable{subtable: t})
	return t
}

func (s *tupleSpace) trieOf(id trieID) *prefixTrie {
	if s.tries[id] == nil {
		if _, numbered := s.trieNumbers[id]; !numbered {
			s.trieNumbers[id] = len(s.trieNumbers)
		}
		s.tries[id] = &prefixTrie{trieID: id, number: s.trieNumbers[id]}
	}
	return s.tries[id]
}

func (s *tupleSpace) dropSubtable(t *subtable) {
	for _, filter := range t.filters {
		for _, trie := range filter.tries {
			if trie.subtables--; trie.subtables == 0 {
				delete(s.tries, trie.trieID)
			}
		}
	}
	delete(s.subtables, t.shape.id)
	if t.shape.subtable = nil; len(s.ranked) > 2*len(s.subtables) {
		s.rank()
	}
}

// rank returns the subtables by descending priority.
func (s *tupleSpace) rank() []rankedSubtable {
	if s.unranked.Load() {
		s.rerank()
	}
	return s.ranked
}

func (s *tupleSpace) rerank() {
	s.ranking.Lock()
	defer s.ranking.Unlock()
	if !s.unranked.Load() {
		return
	}
	s.ranked = slices.DeleteFunc(s.ranked, func(t rankedSubtable) bool { return t.matches == 0 })
	for i, t := range s.ranked {
		s.ranked[i].priority = t.priorities.highest()
	}
	slices.SortFunc(s.ranked, func(a, b rankedSubtable) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.order, b.order))
	})
	s.unranked.Store(false)
}

func (s *tupleSpace) find(value, mask *flow.Key, priority uint16, v Version) (found *Entry) {
	var buffer [maxIDLen]byte
	if t := s.subtables[string(appendID(buffer[:0], mask))]; t != nil {
		t.ofPriority(t.head(value, t.shape.hash(value)), priority, func(e *Entry) bool {
			if _, present := s.standing(e, v); present {
				found = e
			}
			return found == nil
		})
	}
	return found
}

func (s *tupleSpace) within(value, mask *flow.Key, visit func(*Entry) bool) {
	present := func(e *Entry) bool {
		s.pace()
		return e.role == Gone || visit(e)
	}
	for _, t := range s.rank() {
		if t.shape.covers(mask) && !t.agreeing(value, mask, func(head *Entry) bool { return t.downFrom(head, head.priority, present) }) {
			return
		}
	}
}

func (s *tupleSpace) overlaps(value, mask *flow.Key, priority uint16) bool {
	gone := func(e *Entry) bool { return e.role == Gone }
	for _, t := range s.subtables {
		if t.priorities.has(priority) && !t.agreeing(value, mask, func(head *Entry) bool { return t.ofPriority(head, priority, gone) }) {
			return true
		}
	}
	return false
}
