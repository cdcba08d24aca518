package resident

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Rule is a match and what it leads to. No two rules of a table have the same slot.
type Rule struct {
	// Match has at most one term for each word, with its value masked.
	Match []flow.Term
	Leaf  Leaf
	// Of two matching rules with one priority, the lower Tie wins.
	Tie uint32
	// A rule with Clauses is never found. When each clause of a conjunction matches at one
	// priority, above that of the best ordinary rule, the search is repeated with its ID in ConjID.
	Clauses []Clause
}

// Clause says that a rule satisfies one of the clauses of a conjunction.
type Clause struct {
	ID    uint32
	Index uint8 // from zero
	Count uint8 // at most 64
}

// Class is a number that the owner of a table gives a rule.
type Class uint32

// MaxClasses bounds the classes.
const MaxClasses = 1 << classBits

// Leaf is the result of a search: a rank, a class and a slot. It is greater for a higher priority, and zero for none.
type Leaf uint64

const (
	slotBits  = 24
	classBits = 23
	rankShift = slotBits + classBits
)

// The bits of a Leaf that hold its slot and its class.
const (
	SlotMask  Leaf = MaxSlots - 1
	ClassMask Leaf = (MaxClasses - 1) << slotBits
)

// NewLeaf returns the leaf of a rule.
func NewLeaf(priority uint16, class Class, slot Slot) Leaf {
	return (Leaf(priority)+2)<<rankShift | Leaf(class)<<slotBits | Leaf(slot)
}

// asMiss ranks a leaf below those of all rules, and above none.
func (l Leaf) asMiss() Leaf { return 1<<rankShift | l&(ClassMask|SlotMask) }

// Slot returns the leaf's slot.
func (l Leaf) Slot() Slot { return Slot(l & SlotMask) }

// Class returns the leaf's class.
func (l Leaf) Class() Class { return Class(l & ClassMask >> slotBits) }

func (l Leaf) rank() uint32 { return uint32(l >> rankShift) }

// better returns the leaf that wins. Only a tie takes a branch.
func (s *Shared) better(a, b Leaf) Leaf {
	if (a^b)-1 < 1<<rankShift-1 {
		return s.breakTie(a, b)
	}
	return max(a, b)
}

//go:noinline
func (s *Shared) breakTie(a, b Leaf) Leaf {
	if s.ties[b.Slot()] < s.ties[a.Slot()] {
		return b
	}
	return a
}

// family is a set of Ethernet types. A search skips the groups of other families.
type family uint8

const (
	anyFamily family = iota
	ipv4Family
	ipv6Family
	otherFamily // whose rules keep the type in their match
	numFamilies
)

func familyOf(ethType uint16) family {
	switch ethType {
	case packet.EthIPv4:
		return ipv4Family
	case packet.EthIPv6:
		return ipv6Family
	}
	return otherFamily
}

var ethTypeBits = (&flow.Key{EthType: flow.U16{0xff, 0xff}}).Words()[flow.WordEthType]

// match is the terms of a rule, or only the masks of a group.
type match []flow.Term

// splitFamily returns a rule's family, and appends the rest of its match.
func splitFamily(rest match, terms []flow.Term) (family, match) {
	f := anyFamily
	for _, term := range terms {
		if term.Word == flow.WordEthType && term.Mask&ethTypeBits == ethTypeBits {
			if f = familyOf(bits.ReverseBytes16(uint16(term.Value >> bits.TrailingZeros64(ethTypeBits)))); f != otherFamily {
				term.Mask, term.Value = term.Mask&^ethTypeBits, term.Value&^ethTypeBits
			}
		}
		if term.Mask != 0 {
			rest = append(rest, term)
		}
	}
	return f, rest
}

// term returns the term for a word, which may be empty.
func (m match) term(word flow.Word) flow.Term {
	for _, term := range m {
		if term.Word == word {
			return term
		}
	}
	return flow.Term{Word: word}
}

// covers reports whether m has every bit of a mask.
func (m match) covers(mask match) bool {
	for _, term := range mask {
		if term.Mask&^m.term(term.Word).Mask != 0 {
			return false
		}
	}
	return true
}

func (m match) sameMask(other match) bool {
	return len(m) == len(other) && m.covers(other) && other.covers(m)
}

func (m match) bits() (n int) {
	for _, term := range m {
		n += bits.OnesCount64(term.Mask)
	}
	return n
}

// meet returns the bits that both masks have.
func (m match) meet(other match) (both match) {
	for _, term := range m {
		if bits := term.Mask & other.term(term.Word).Mask; bits != 0 {
			both = append(both, flow.Term{Word: term.Word, Mask: bits})
		}
	}
	return both
}

// hash hashes the bits of a mask that m covers.
func (m match) hash(mask match, secret uint64) uint32 {
	for _, term := range mask {
		secret = mix(secret, m.term(term.Word).Value&term.Mask)
	}
	return uint32(secret)
}

const goldenRatio = 0x9e3779b97f4a7c15

func mix(hash, word uint64) uint64 { return flow.Mix(hash^word, goldenRatio) }
