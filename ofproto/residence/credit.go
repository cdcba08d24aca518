package residence

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

const (
	// readInterval is how far counters lag behind traffic, unless they are asked for or very many are busy.
	readInterval = 500 * time.Millisecond
	// A reading that nobody waits for is followed by a rest of so long for each slot.
	restPerSlot = 2 * time.Microsecond
	// A rule with an idle timeout is recorded so many readings after its last packet.
	restReadings = 3
)

// reading is the passage through the slots that have counted.
type reading struct {
	tallies resident.Tallies // as of the start of a call

	running       bool
	span, visited int
	began, until  time.Time // of this one, and of the last that is complete
	rested, due   time.Time // when the next may begin, and when it must
	number        uint32
	idlers        int             // the slots whose rules have idle timeouts
	busy          []resident.Slot // those of them with packets that are not recorded
	final         []resident.Slot // those whose counts somebody waits for
	leaving       int             // the tenants that were withdrawn and still have slots
}

func (k *Keeper) findTallies() {
	k.reading.tallies = k.shared.Tallies(k.reading.tallies[:0], k.forwarder.Workers())
}

// credit passes on what a slot has counted since the last time.
func (k *Keeper) credit(id resident.Slot, now time.Time) {
	s, total := k.slots.at(id), k.reading.tallies.Total(id)
	if total == s.counted {
		return
	}
	packets, bytes := total.Packets-s.counted.Packets, total.Bytes-s.counted.Bytes
	if s.counted = total; s.tenant == nil {
		return
	}
	visit := s.visit()
	visit.Credit(packets, bytes, now)
	if s.tenant.hits += packets; s.idles {
		if s.busyUntil == 0 {
			k.reading.busy = append(k.reading.busy, id)
		}
		s.busyUntil = k.reading.number + restReadings
	}
}

// noteIdleTimeout is told whether a rule has one, or may come to by fin_timeout.
func (k *Keeper) noteIdleTimeout(s *slot, idles bool) {
	if idles && !s.idles {
		s.idles = true
		k.reading.idlers++
	}
}

// readSpans credits slots from a span on, for a slice of work. It returns the next span, or zero at the end.
func (k *Keeper) readSpans(span int, now time.Time) (next, visited int) {
	k.findTallies()
	for ; span*resident.SpanSlots < int(k.slots.end); span++ {
		if visited >= 4*k.Slice {
			return span, visited
		}
		visited += k.reading.tallies.TakeCounted(span, func(id resident.Slot) {
			if id < k.slots.end {
				k.credit(id, now)
			}
		})
	}
	return 0, visited
}

// Credit brings the counters of all resident rules up to date. It calls pause between slices.
func (k *Keeper) Credit(now time.Time, pause func()) {
	for span := 0; k.shared != nil; pause() {
		if span, _ = k.readSpans(span, now); span == 0 {
			return
		}
	}
}

// CreditedUntil returns a time up to which rules with idle timeouts have been credited with all their packets.
func (k *Keeper) CreditedUntil(now time.Time) time.Time {
	r := &k.reading
	if r.idlers == 0 {
		return now
	}
	if !r.running && !now.Before(r.rested) {
		r.running, r.began, r.visited = true, now, 0
		k.readOnTime(now)
	}
	return r.until
}

// readOnTime does a slice of the regular reading, and reports whether there is more.
func (k *Keeper) readOnTime(now time.Time) (more bool) {
	r := &k.reading
	if !now.Before(r.due) {
		r.number, r.due = r.number+1, now.Add(readInterval)
		k.recordRested()
		if !r.running && !now.Before(r.rested) {
			r.running, r.began, r.visited = true, now, 0
		}
	}
	if !r.running {
		return false
	}
	span, visited := k.readSpans(r.span, now)
	if r.span, r.visited = span, r.visited+visited; span == 0 {
		r.running, r.until, r.rested = false, r.began, now.Add(restPerSlot*time.Duration(r.visited))
	}
	return r.running
}

// recordRested tells the journal when rules were last used, or else a successor would take that to be now.
func (k *Keeper) recordRested() {
	k.reading.busy = slices.DeleteFunc(k.reading.busy, func(id resident.Slot) bool {
		s := k.slots.at(id)
		if s.busyUntil > k.reading.number {
			return false
		}
		s.busyUntil = 0
		k.record(id)
		return true
	})
}

// noteFinal lists the slot of a rule whose counts will be reported or reset after the next Settle.
func (k *Keeper) noteFinal(change *table.RuleChange) {
	if rule := change.Rule; rule.Slot != 0 && (change.Reset || change.Kind == table.Removed && rule.Flags&openflow.FlowSendRemoved != 0) {
		k.reading.final = append(k.reading.final, resident.Slot(rule.Slot))
	}
}

// Settle makes final the counters of the rules that were removed or reset, once the megaflows have
// caught up with that. Unless all is set, later changes may have come since.
func (k *Keeper) Settle(all bool, now time.Time) {
	r := &k.reading
	if len(r.final)+r.leaving == 0 || k.shared == nil {
		return
	}
	k.forwarder.Fence()
	k.forwarder.Sync()
	k.findTallies()
	for _, id := range r.final {
		k.credit(id, now)
		k.record(id)
	}
	if all {
		r.final = nil
	}
	if r.leaving > 0 { // nothing lists the changes to the rules of a table that has just left
		k.Credit(now, func() {})
	}
}
