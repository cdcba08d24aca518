package ofproto

import (
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// The journal holds what the database does not, for the control process that follows
// this one. It is committed before the forwarder gets a command, and so before a
// barrier is answered. A transaction is in it whole or not at all.

const (
	// The journal is written anew once it is this large, and a multiple of what it need be.
	minCompaction    = 8 << 20
	compactionFactor = 3
	bytesPerRule     = 80
	journalRetry     = 10 * time.Second
)

type switchJournal struct {
	journal      *table.Journal // nil while none is kept
	snapshotSize int
	retryAt      time.Time // after a failure
	displaced    bool      // as last logged
	handingOver  bool
	sections     [2]sectionState // of switchSections

	inheritance *inheritance // until Recover
	recovered   chan struct{}
	closing     chan struct{}
}

type bridgeJournal struct {
	sections       [3]sectionState          // of bridgeSections
	inheritedRoles map[string]openflow.Role // by target, until that connects
}

func (s *Switch) journalPath() string { return filepath.Join(s.options.RunDir, "switch.journal") }

// startJournal writes everything to a new journal, and goes on in that.
func (s *Switch) startJournal() {
	s.stopJournal()
	file, err := journal.Replace(s.journalPath(), func(f *journal.File) {
		s.journal = &table.Journal{File: f}
		for _, b := range s.bridges {
			b.recordAll()
		}
		s.sections = [len(s.sections)]sectionState{}
		s.recordSections(false)
		s.cache.SetJournal(s.journal, s.options.Legacy)
	})
	if err != nil {
		s.failJournal(err)
		return
	}
	s.snapshotSize, s.retryAt = file.Size(), time.Time{}
}

func (s *Switch) stopJournal() {
	if s.journal != nil {
		s.journal.Close()
		s.journal = nil
		s.cache.SetJournal(nil, nil)
	}
}

// failJournal removes the journal, as a stale one would bring back flows that are gone.
func (s *Switch) failJournal(err error) {
	if s.retryAt.IsZero() {
		s.log.Error("cannot write the journal, so a restart would lose the flows; make room in the run directory", zap.Error(err))
	}
	s.retryAt = time.Now().Add(journalRetry)
	s.removeJournal()
}

func (s *Switch) removeJournal() {
	s.stopJournal()
	if err := journal.Remove(s.journalPath()); err != nil {
		s.log.Error("cannot remove the journal; do so before the next start", zap.Error(err))
	}
}

func (s *Switch) commitJournal() {
	if s.journal == nil {
		return
	}
	if err := s.journal.Commit(); err != nil {
		s.failJournal(err)
	} else if s.journal.Displaced() != s.displaced {
		if s.displaced = !s.displaced; s.displaced {
			s.log.Warn("the run directory is full, so the journal has moved to " + journal.Refuge + "; make room in the run directory")
		}
	}
}

func (s *Switch) tickJournal() {
	if s.handingOver {
		return
	}
	if s.journal == nil {
		if !s.retryAt.IsZero() && time.Now().After(s.retryAt) {
			s.startJournal()
		}
		return
	}
	s.recordSections(true)
	needed := s.snapshotSize
	if s.journal.Size() > minCompaction {
		rules := 0
		for _, b := range s.bridges {
			rules += b.tables.Len()
		}
		needed = max(needed, rules*bytesPerRule)
	}
	if s.journal.Size() > max(minCompaction, compactionFactor*needed) {
		s.publish()
		s.commitJournal()
		s.startJournal()
	}
}

// HandOver makes Close leave the journal for the next control process.
func (s *Switch) HandOver() {
	s.lock()
	defer s.unlock()
	s.recordSections(false) // now, while the controllers have their roles
	s.handingOver = true
}

// closeJournal runs when nothing else does any more.
func (s *Switch) closeJournal() {
	switch {
	case s.options.Legacy == nil:
	case !s.handingOver:
		s.removeJournal()
	case s.journal != nil:
		s.cache.Sync(s.now())
		s.commitJournal()
		s.stopJournal()
	}
}

func (s *Switch) resetCounters(r *table.Rule) {
	if r.ResetCounters(); s.journal != nil {
		s.journal.ResetRule(r)
	}
}

// recordAll writes a bridge that is new to the journal.
func (b *Bridge) recordAll() {
	if j := b.s.journal; j != nil {
		j.Snapshot(b.name, b.tables)
		for _, p := range b.ports {
			b.recordPort(p)
		}
		b.recordMirrors(true)
		b.sections = [len(b.sections)]sectionState{}
	}
}

func (b *Bridge) recordRemoval() {
	if j := b.s.journal; j != nil {
		j.Begin(journal.KindNoBridge)
		j.Bytes([]byte(b.name))
	}
}

// recordPort writes a port that is new to the journal. The forwarder keeps a device's counters.
func (b *Bridge) recordPort(p *port) {
	if j := b.s.journal; j != nil {
		j.Begin(journal.KindPort, uint64(p.created.UnixNano()))
		j.Bytes([]byte(b.name))
		j.Bytes([]byte(p.config.Name))
		j.Counter((*openflow.Counter)(&p.pipeline.Rx), true)
		j.Counter((*openflow.Counter)(&p.pipeline.Tx), true)
	}
}

// recordMirrors writes the mirrors' counters. Unless all are new to the journal, those that have counted keep what it has.
func (b *Bridge) recordMirrors(allNew bool) {
	if j := b.s.journal; j != nil {
		for _, m := range b.pipeline.Normal.Mirrors() {
			j.Begin(journal.KindMirror)
			j.Bytes([]byte(b.name))
			j.Bytes([]byte(m.ID))
			j.Counter((*openflow.Counter)(&m.Copied), allNew || m.Copied.Packets == 0)
		}
	}
}
