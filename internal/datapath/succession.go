package datapath

import (
	"iter"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Succession is a change of forwarder that is under way. Flows speaks to the new one, which
// forwards nothing yet, while the old one goes on with the megaflows that it has.
type Succession interface {
	// Megaflows yields those of the old forwarder, as often as it is asked.
	Megaflows() iter.Seq[Bequest]
	// Complete gives the new forwarder the ports. After an error the old one goes on, and
	// the next Poll turns back to that.
	Complete() (Legacy, error)
}

// MegaflowName tells a megaflow from all others of its forwarder.
type MegaflowName struct {
	ID     FlowID
	Serial uint32
}

// Bequest is a megaflow of another forwarder. Its key is that of a Megaflow.
type Bequest struct {
	MegaflowName
	Key    *flow.Key
	Lapsed bool // its lease has ended
}

// Legacy is all that the megaflows and resident tables of another forwarder have counted.
type Legacy struct {
	Megaflows map[MegaflowName]Counters
	Slots     map[resident.Slot]Counters
}

// CountersOf is like that of Tallies.
func (l Legacy) CountersOf(id FlowID, serial uint32) Counters {
	return l.Megaflows[MegaflowName{id, serial}]
}

// ParkedPacket is one that waits for control, on its way to another forwarder.
type ParkedPacket struct {
	Key   flow.Key
	Frame []byte
	// Polled is set if a PMD had it.
	Polled                   bool
	Recirculations, Searches uint8
	Queue                    uint16
	// These are zero for a finished frame, and else as in virtio.
	ChecksumStart, ChecksumOffset, SegmentSize uint16
}

// Describe gives the key and the mask of a Megaflow.
func (s *Shared) Describe(e *CatalogEntry, key, mask *flow.Key) {
	*key, *mask = flow.Key{}, flow.Key{}
	copy(key.Words()[:], e.Sample[:])
	var room [flow.NumWords]flow.Term
	for _, term := range s.AppendMatch(room[:0], e) {
		key.Words()[term.Word], mask.Words()[term.Word] = key.Words()[term.Word]|term.Value, term.Mask
	}
}
