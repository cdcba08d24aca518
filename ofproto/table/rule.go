package table

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Rule is a flow. Its table, match and priority never change; a flow mod
// changes the rest in place, so a translation reads it with At. It can still be read
// and credited after its removal.
type Rule struct {
	classifier.Entry
	Settings
	ages
	Packets, Bytes uint64

	timer    *timer    // if it has a timeout
	past     *revision // while earlier versions have it otherwise
	cookieAt int32     // its place among the rules that have its cookie
	table    uint8
	// Slot belongs to whoever keeps the table resident. It is zero while the rule has none.
	Slot uint32
}

// Settings are what a flow mod gives a flow.
type Settings struct {
	Actions                  *Actions
	Cookie                   uint64
	IdleTimeout, HardTimeout uint16
	Importance               uint16
	Flags                    openflow.FlowFlags
}

type ages struct{ created, modified, used instant }

// equal ignores the flags that mattered only while the flow was being added.
func (s Settings) equal(other Settings) bool {
	const passing = openflow.FlowCheckOverlap | openflow.FlowResetCounts
	s.Flags, other.Flags = s.Flags&^passing, other.Flags&^passing
	sameActions := s.Actions.key == other.Actions.key
	other.Actions = s.Actions
	return sameActions && s == other
}

// Table returns the number of the rule's table.
func (r *Rule) Table() uint8 { return r.table }

// IsTableMiss reports whether the rule is its table's catch-all at priority zero.
func (r *Rule) IsTableMiss() bool { return r.Priority() == 0 && len(r.Mask()) == 0 }

// Credit counts packets, which restart the idle timeout.
func (r *Rule) Credit(packets, bytes uint64, now time.Time) {
	if packets > 0 {
		r.Packets += packets
		r.Bytes += bytes
		r.used = max(r.used, instantOf(now))
	}
}

// ResetCounters forgets the packets counted so far.
func (r *Rule) ResetCounters() { r.Packets, r.Bytes = 0, 0 }

// Refresh restarts the hard timeout, as learning the flow again does.
func (r *Rule) Refresh(now time.Time) { r.modified = max(r.modified, instantOf(now)) }

// Describe fills in stats, and the match that it points to.
func (r *Rule) Describe(stats *openflow.FlowStats, now time.Time) {
	r.Match(&stats.Match.Key, &stats.Match.Mask)
	s := r.committed()
	*stats = openflow.FlowStats{
		Table: r.table, Priority: r.Priority(), Match: stats.Match, Cookie: s.Cookie,
		IdleTimeout: s.IdleTimeout, HardTimeout: s.HardTimeout, Importance: s.Importance, Flags: s.Flags,
		Duration: r.created.until(now), IdleAge: r.used.until(now), HardAge: r.modified.until(now),
		Packets: r.Packets, Bytes: r.Bytes, Actions: s.Actions.List,
	}
}

// In reports whether the rule's table and match are within a filter's.
func (r *Rule) In(f *openflow.FlowFilter) bool {
	return (f.Table == openflow.TableAll || f.Table == r.table) && r.Within(&f.Match.Key, &f.Match.Mask)
}

func (r *Rule) hasCookie(f *openflow.FlowFilter) bool { return (r.Cookie^f.Cookie)&f.CookieMask == 0 }

// appendValues appends the values that the rule matches in some subfields.
func (r *Rule) appendValues(values []byte, fields []flow.Subfield) []byte {
	var m flow.Match
	r.Match(&m.Key, &m.Mask)
	for _, field := range fields {
		at := len(values)
		values = append(values, make([]byte, field.Size())...)
		field.Read(&m.Key, nil, values[at:])
	}
	return values
}
