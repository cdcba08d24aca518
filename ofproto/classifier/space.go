package classifier

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// tupleSpace is a Classifier without the type of its rules.
type tupleSpace struct {
	rules     int
	subtables map[string]*subtable // by the id of their shape; none is empty
	tries     map[trieID]*prefixTrie
	created   int // subtables, ever

	ranked   []rankedSubtable // by descending priority; may hold emptied ones while unranked
	unranked bool

	// Rules tend to come in runs of one mask.
	lastShape *shape
	lastMask  *flow.Key

	lookups     uint64
	clauseRules []*Entry // scratch of a lookup
	clauses     []Clause // likewise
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

func (s *tupleSpace) insert(e *Entry) (existing *Entry) {
	t := s.subtables[e.shape.id]
	if t == nil {
		t = s.addSubtable(e.shape)
	}
	if t.matches == 0 || e.priority > t.maxPriority() {
		s.unranked = true
	}
	if existing = t.insert(e); existing == nil {
		e.shape, e.inserted = t.shape, true
		s.rules++
	}
	return existing
}

func (s *tupleSpace) remove(e *Entry) {
	t := s.subtables[e.shape.id]
	t.remove(e)
	e.inserted = false
	s.rules--
	if t.matches == 0 || e.priority > t.maxPriority() {
		s.unranked = true
	}
	if t.matches == 0 {
		s.dropSubtable(t)
	}
}

func (s *tupleSpace) addSubtable(shape *shape) *subtable {
	if s.subtables == nil {
		s.subtables, s.tries = map[string]*subtable{}, map[trieID]*prefixTrie{}
	}
	s.created++
	t := &subtable{shape: shape, order: s.created, filters: make([]stageFilter, len(shape.stages))}
	for i, stage := range shape.stages {
		if i < len(shape.stages)-1 {
			t.filters[i].hashes = map[uint32]uint32{}
		}
		for _, field := range stage.prefixes {
			trie := s.tries[field.trieID]
			if trie == nil {
				trie = &prefixTrie{trieID: field.trieID}
				s.tries[field.trieID] = trie
			}
			trie.subtables++
			t.filters[i].tries = append(t.filters[i].tries, trie)
		}
	}
	s.subtables[shape.id] = t
	s.ranked = append(s.ranked, rankedSubtable{subtable: t})
	return t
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
	if len(s.ranked) > 2*len(s.subtables) {
		s.rank()
	}
}

// rank returns the subtables by descending priority.
func (s *tupleSpace) rank() []rankedSubtable {
	if !s.unranked {
		return s.ranked
	}
	s.ranked = slices.DeleteFunc(s.ranked, func(t rankedSubtable) bool { return t.matches == 0 })
	for i, t := range s.ranked {
		s.ranked[i].priority = t.maxPriority()
	}
	slices.SortFunc(s.ranked, func(a, b rankedSubtable) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.order, b.order))
	})
	s.unranked = false
	return s.ranked
}

func (s *tupleSpace) find(value, mask *flow.Key, priority uint16) *Entry {
	t := s.subtables[s.shapeOf(mask).id]
	if t == nil {
		return nil
	}
	for e := t.head(value, t.shape.hash(value)); e != nil && e.priority >= priority; e = e.next {
		if e.priority == priority {
			return e
		}
	}
	return nil
}

func (s *tupleSpace) within(value, mask *flow.Key, visit func(*Entry) bool) {
	for _, t := range s.rank() {
		if t.shape.covers(mask) && !t.agreeing(value, mask, visit) {
			return
		}
	}
}

func (s *tupleSpace) overlaps(value, mask *flow.Key, priority uint16) bool {
	for _, t := range s.subtables {
		if _, has := t.findPriority(priority); has &&
			!t.agreeing(value, mask, func(e *Entry) bool { return e.priority != priority }) {
			return true
		}
	}
	return false
}
