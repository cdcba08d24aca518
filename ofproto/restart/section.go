package restart

import (
	"bytes"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
)

// Section is a small part of the state, which is journalled whole whenever it is
// found to differ. So nothing that changes it needs to know of the journal.
type Section struct {
	name    string
	save    func() []byte
	restore func([]byte) error

	encoded []byte // as the journal has it
	due     time.Time
}

// NewSection returns a section. Its name is stored.
func NewSection[T any](name string, save func() T, restore func(T)) *Section {
	return &Section{name: name, save: func() []byte { return Encode(save()) }, restore: func(encoded []byte) error {
		saved, err := Decode[T](encoded)
		if err == nil {
			restore(saved)
		}
		return err
	}}
}

// Encode returns the stored form of a section.
func Encode[T any](saved T) []byte { return journal.Marshal(&saved) }

// Decode undoes Encode.
func Decode[T any](encoded []byte) (saved T, err error) {
	err = journal.Unmarshal(encoded, &saved)
	return saved, err
}

// A section is looked at so often, or less if that would take more than a share of the time.
const (
	sectionGap   = 100 * time.Millisecond
	sectionShare = 200
)

// Record journals a bridge's section, or with no name the switch's, at once, if it has changed.
func (k *Keeper) Record(bridge string, s *Section) {
	if !k.handingOver {
		k.record(bridge, s)
	}
}

func (k *Keeper) record(bridge string, s *Section) {
	j, began := k.Journal, time.Now()
	if j == nil {
		return
	}
	if encoded := s.save(); !bytes.Equal(encoded, s.encoded) {
		s.encoded = encoded
		j.Begin(journal.KindSection)
		j.Bytes([]byte(bridge))
		j.Bytes([]byte(s.name))
		j.Bytes(encoded)
	}
	// The time of a run that was preempted says little, so the size bounds it.
	cost := min(time.Since(began), time.Duration(len(s.encoded))*100*time.Nanosecond)
	s.due = began.Add(max(sectionGap, sectionShare*cost))
}

// eachSection names no bridge for those of the switch.
func (k *Keeper) eachSection(visit func(bridge string, s *Section)) {
	for _, s := range k.sections {
		visit("", s)
	}
	for name, b := range k.bridges {
		for _, s := range b.Sections {
			visit(name, s)
		}
	}
}

// RestoreSections restores those of a bridge, or with no name those of the switch.
func (k *Keeper) RestoreSections(in *Inheritance, bridge string, log *zap.Logger) {
	sections := k.sections
	if bridge != "" {
		sections = k.bridges[bridge].Sections
	}
	for _, s := range sections {
		if encoded := in.Sections[bridge][s.name]; encoded == nil {
			continue
		} else if err := s.restore(encoded); err != nil {
			log.Warn("cannot recover a part of the journal", zap.String("part", s.name), zap.Error(err))
		}
	}
}
