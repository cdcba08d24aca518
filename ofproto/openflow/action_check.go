package openflow

import (
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// container is what holds a list of actions.
type container uint8

const (
	inFlow container = iota
	inList           // a packet-out or a clone
	inSet            // write_actions or a bucket
	inCT
)

// checker follows what is known of a packet through a list of actions.
type checker struct {
	// match is nil for a bucket, which any packet may reach. Actions change its
	// key as they would change a packet, and list puts it back.
	match  *flow.Match
	tlv    *flow.TLVMap
	table  uint8 // of the flow, or TableAll
	strict bool  // 1.1 and later refuse an action that cannot apply; 1.0 skips it
	// deferred actions run at the end of the pipeline, on a packet of which the match says nothing.
	deferred bool
	within   container
	err      error
}

// checked is an action with rules of its own.
type checked interface{ check(*checker) }

func (c *checker) require(ok bool, err Error) {
	if !ok && c.err == nil {
		c.err = err
	}
}

func (c *checker) implies(p flow.Prereq) bool {
	return c.match == nil || c.deferred || c.match.Implies(p)
}

// needs refuses the action in every version, unless the packet meets the prerequisite.
func (c *checker) needs(p flow.Prereq) { c.require(c.implies(p), ErrMatchInconsistent) }

// expects is needs for an action that 1.0 allows anywhere.
func (c *checker) expects(p flow.Prereq) {
	if c.strict {
		c.needs(p)
	}
}

// needsProtocol is needs for an action that a later fragment may meet too.
func (c *checker) needsProtocol(p flow.Prereq) {
	c.require(c.implies(p) || c.match.ImpliesProtocol(p), ErrMatchInconsistent)
}

// key returns what is known of the packet, to be read or changed.
func (c *checker) key() *flow.Key {
	if c.match == nil {
		return new(flow.Key)
	}
	return &c.match.Key
}

func (c *checker) tagged() bool { return flow.NeedsVLAN.Holds(c.key(), nil) }

// bounds checks that a subfield lies within its field.
func (c *checker) bounds(s flow.Subfield) {
	size := int(s.Field.Whole(c.tlv).Bits)
	c.require(int(s.Offset) < size && int(s.Offset)+int(s.Bits) <= size && s.Bits > 0, ErrBadSetLen)
}

func (c *checker) source(s flow.Subfield) {
	c.bounds(s)
	if needs := s.Field.Field().Needs; needs == flow.NeedsCTIPv4 || needs == flow.NeedsCTIPv6 {
		c.needs(flow.NeedsCT) // only a match must say which version of IP it is
	} else {
		c.needs(needs)
	}
}

// short refuses a field whose header does not fit the 32 bits that the action has for it.
func (c *checker) short(s flow.Subfield) {
	if code := s.Field.Code(uint8(V15)); code != nil && code.Class == flow.ClassExperimenter && c.err == nil {
		c.err = fmt.Errorf("%w: the action cannot name %v; name those bits of an xreg", ErrBadSetType, s.Field)
	}
}

func (c *checker) destination(s flow.Subfield) {
	c.source(s)
	c.writable(s.Field)
}

func (c *checker) writable(id flow.FieldID) {
	c.require(id.Is(flow.Writable), ErrBadSetArgument)
	if connection := id == flow.FieldCTMark || id == flow.FieldCTLabel; c.within == inCT {
		c.require(connection, ErrBadArgument)
	} else {
		c.require(!connection, ErrBadSetArgument)
	}
}

func (c *checker) list(list []Action, within container) {
	if c.match != nil {
		k := &c.match.Key
		ethType, proto, outer, inner := k.EthType, k.IPProto, k.VLANTCI, k.InnerVLANTCI
		defer func() { k.EthType, k.IPProto, k.VLANTCI, k.InnerVLANTCI = ethType, proto, outer, inner }()
	}
	around, deferred := c.within, c.deferred
	c.within, c.deferred = within, deferred || within == inSet
	var last stage
	for _, a := range list {
		if c.err != nil {
			break
		}
		s := stageOf(a)
		c.require(s == stageApply || within == inFlow, ErrUnsupportedInstruction)
		c.require(s > last || s == stageApply && last == stageApply, ErrUnsupportedOrder)
		last = s
		c.placement(a, list)
		if a, ok := a.(checked); ok {
			a.check(c)
		}
		if _, bare := c.err.(Error); bare { //nolint:errorlint // the innermost action names itself, once
			c.err = fmt.Errorf("%w: %.200s", c.err, Syntax{TLV: c.tlv}.FormatActions([]Action{a}))
		}
	}
	c.within, c.deferred = around, deferred
}

// placement checks that the container can hold the action.
func (c *checker) placement(a Action, list []Action) {
	switch a.(type) {
	case *Note:
		c.require(c.within != inCT, ErrBadArgument)
		return
	case *Conjunction:
		c.require(c.within == inFlow, ErrBadConjunction)
		if first := slices.IndexFunc(list, isConjunction); list[first] == a {
			c.require(!slices.ContainsFunc(list, excludesConjunction), ErrBadConjunction)
		}
	case *NAT:
		c.require(c.within == inCT, ErrBadArgument)
	case *SetField, *Move:
	default:
		c.require(c.within != inCT, ErrBadArgument)
	}
	c.require(c.within != inSet || slotOf(a) != numSlots, ErrBadActionType)
}

func isConjunction(a Action) bool {
	_, ok := a.(*Conjunction)
	return ok
}

func excludesConjunction(a Action) bool {
	_, note := a.(*Note)
	return !note && !isConjunction(a)
}
